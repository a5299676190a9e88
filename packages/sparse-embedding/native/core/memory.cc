#include "core/memory.h"

#include <sys/mman.h>

#include <new>

namespace pentad {
namespace {

constexpr size_t kMappedFrom = size_t{256} << 10;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kPage = size_t{64} << 10;  // A multiple of every common page size.
constexpr std::align_val_t kCacheLine{64};

#ifdef __SANITIZE_THREAD__
constexpr bool kCanRemap = false;  // The sanitizer does not follow mremap.
#else
constexpr bool kCanRemap = true;
#endif

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// Huge pages need a mapping that starts on a huge-page boundary.
char* map_aligned(size_t bytes, int access) {
  void* mapped = mmap(nullptr, bytes + kHugePage, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  char* raw = static_cast<char*>(mapped);
  const auto address = reinterpret_cast<uintptr_t>(raw);
  const size_t lead = round_up(address, kHugePage) - address;
  if (lead != 0) munmap(raw, lead);
  munmap(raw + lead + bytes, kHugePage - lead);
  return raw + lead;
}

}  // namespace

Region::~Region() {
  if (size_ >= kMappedFrom) {
    munmap(data_, size_);
  } else {
    ::operator delete(data_, kCacheLine);
  }
}

void Region::grow(size_t bytes) {
  if (bytes <= size_) return;
  Region larger;
  const bool remap = kCanRemap && size_ >= kMappedFrom;
  if (bytes < kMappedFrom) {
    larger.data_ = std::memset(::operator new(bytes, kCacheLine), 0, bytes);
  } else {
    bytes = round_up(bytes, bytes < 4 * kHugePage ? kPage : kHugePage);
    // The target of a remap only holds the addresses, so it need not count against any limit.
    larger.data_ = map_aligned(bytes, remap ? PROT_NONE : PROT_READ | PROT_WRITE);
    madvise(larger.data_, bytes, MADV_HUGEPAGE);
  }
  larger.size_ = bytes;
  if (remap) {
    if (mremap(data_, size_, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, larger.data_) == MAP_FAILED) {
      throw std::bad_alloc();
    }
    data_ = nullptr;
    size_ = 0;
  } else if (size_ != 0) {
    std::memcpy(larger.data_, data_, size_);
  }
  swap(larger);
}

}  // namespace pentad
