#include "core/recycling.h"

#include <array>
#include <mutex>
#include <new>

#include "core/memory.h"

namespace pentad {
namespace {

constexpr size_t kMostKept = 32, kMostBytesKept = size_t{256} << 20;
constexpr std::align_val_t kCacheLine{64};

// A large buffer follows the Region that owns it, so that its address is enough to give it back.
constexpr size_t kHeader = 64;
static_assert(sizeof(Region) <= kHeader);

struct Kept {
  std::mutex mutex;
  std::array<Region, kMostKept> newest_first;
};

// It outlives every thread, since a tensor may be released at any time.
Kept& kept() {
  static Kept* const instance = new Kept;
  return *instance;
}

// The newest kept region that fits without wasting half of itself, or an empty one.
Region take(size_t bytes) {
  std::lock_guard lock(kept().mutex);
  auto& regions = kept().newest_first;
  const auto found = std::find_if(regions.begin(), regions.end(), [=](const Region& region) {
    return bytes <= region.size() && region.size() / 2 <= bytes;
  });
  if (found == regions.end()) return {};
  std::rotate(found, found + 1, regions.end());
  return std::move(regions.back());
}

}  // namespace

void* borrow(size_t bytes) {
  if (bytes < kRecycledFrom) return ::operator new(bytes, kCacheLine);
  if (bytes > std::numeric_limits<size_t>::max() / 2) throw std::bad_alloc();
  Region region = take(kHeader + bytes);
  if (region.size() == 0) {
    try {
      region.grow(kHeader + bytes + bytes / 8);  // The next batch may be a little larger.
    } catch (const std::bad_alloc&) {
      release_kept();
      region.grow(kHeader + bytes);
    }
  }
  char* start = static_cast<char*>(region.data());
  new (start) Region(std::move(region));
  return start + kHeader;
}

void give_back(void* data, size_t bytes) noexcept {
  if (bytes < kRecycledFrom) return ::operator delete(data, kCacheLine);
  Region region = std::move(*reinterpret_cast<Region*>(static_cast<char*>(data) - kHeader));
  if (region.size() > kMostBytesKept) return;
  std::lock_guard lock(kept().mutex);
  auto& regions = kept().newest_first;
  std::rotate(regions.begin(), regions.end() - 1, regions.end());
  regions.front() = std::move(region);
  size_t total = 0;
  for (Region& each : regions) {
    if ((total += each.size()) > kMostBytesKept) each = Region();
  }
}

void release_kept() noexcept {
  std::lock_guard lock(kept().mutex);
  for (Region& region : kept().newest_first) region = Region();
}

}  // namespace pentad
