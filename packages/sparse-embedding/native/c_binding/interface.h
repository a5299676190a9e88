// The conventions of the plain C interface, which _core/c_interface.py calls. It needs nothing of
// Python or of any framework, so one binary serves them all.
//
// A function returns zero, or one more than a Fault, whose message pentad_error() then gives.
#pragma once

#include "c_binding/tables.h"

#define PENTAD_EXPORT extern "C" __attribute__((visibility("default")))

namespace pentad {

// The caller's array.
struct Bytes {
  void* data;
  size_t size;

  template <typename T>
  Span<T> as() const {
    return {static_cast<T*>(data), size / sizeof(T)};
  }
  template <typename T>
  T* exactly(size_t count) const {
    require(size == count * sizeof(T), "an array has the wrong size");
    return static_cast<T*>(data);
  }
};

// Takes `given` and fills `wanted`. It sets `done` last, so one that is cut short counts as failed.
using Callback = void (*)(const void* given, size_t given_size, void* wanted, size_t wanted_size,
                          bool* done);

void call_back(Callback callback, const void* given, size_t given_size, void* wanted = nullptr,
               size_t wanted_size = 0);

// A result whose size the caller cannot know goes to a callback, one array at a time.
template <typename... Arrays>
void give(Callback callback, const Arrays&... arrays) {
  (call_back(callback, arrays.data(), arrays.size() * sizeof(arrays[0])), ...);
}

// The status for the exception being handled.
int current_status(const Table* table) noexcept;

template <typename Work>
int guarded(Work work) noexcept {
  try {
    work();
    return 0;
  } catch (...) {
    return current_status(nullptr);
  }
}

// Calls work(table), and names the table in its error.
template <typename Work>
int guarded(Handle<Table>* handle, Work work) noexcept {
  try {
    work(*handle->object);
    return 0;
  } catch (...) {
    return current_status(handle->object.get());
  }
}

}  // namespace pentad
