// Short-lived buffers. Every step needs the same few large ones, which malloc would hand back to
// the system in between, and faulting them in again costs more than filling them.
#pragma once

#include <cstddef>

namespace pentad {

// Smaller buffers come from the heap.
inline constexpr size_t kRecycledFrom = size_t{1} << 20;

// Uninitialized bytes, aligned to a cache line. Throws std::bad_alloc.
void* borrow(size_t bytes);
// Takes back borrow(bytes). The latest 32 large buffers are kept, up to 256 MiB in all.
void give_back(void* data, size_t bytes) noexcept;
// Returns the kept buffers to the system.
void release_kept() noexcept;

}  // namespace pentad
