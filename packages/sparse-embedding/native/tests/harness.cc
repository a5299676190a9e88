#include "tests/harness.h"

#include <atomic>
#include <new>
#include <vector>

namespace {

std::atomic<long> successes_left{-1};
std::atomic<size_t> largest{0};

void* allocate(size_t bytes, size_t alignment) {
  constexpr auto kRelaxed = std::memory_order_relaxed;  // Or the counters would hide races.
  if (successes_left.load(kRelaxed) >= 0 && successes_left.fetch_sub(1, kRelaxed) == 0) {
    throw std::bad_alloc();
  }
  if (bytes > largest.load(kRelaxed)) largest.store(bytes, kRelaxed);
  void* data = nullptr;
  if (posix_memalign(&data, alignment, bytes) != 0) throw std::bad_alloc();
  return data;
}

std::vector<std::pair<const char*, void (*)()>>& tests() {
  static std::vector<std::pair<const char*, void (*)()>> list;
  return list;
}

}  // namespace

void* operator new(size_t bytes) { return allocate(bytes, 16); }
void* operator new[](size_t bytes) { return allocate(bytes, 16); }
void* operator new(size_t bytes, std::align_val_t to) { return allocate(bytes, size_t(to)); }
void operator delete(void* data) noexcept { std::free(data); }
void operator delete[](void* data) noexcept { std::free(data); }
void operator delete(void* data, size_t) noexcept { std::free(data); }
void operator delete[](void* data, size_t) noexcept { std::free(data); }
void operator delete(void* data, std::align_val_t) noexcept { std::free(data); }
void operator delete(void* data, size_t, std::align_val_t) noexcept { std::free(data); }

namespace pentad {

bool add_test(const char* name, void (*body)()) {
  tests().emplace_back(name, body);
  return true;
}

void fail_allocation_after(long count) { successes_left = count; }

size_t take_largest_allocation() { return largest.exchange(0); }

}  // namespace pentad

// Runs every test or, given `--fuzz ROUNDS`, the fuzzer.
int main(int count, char** arguments) {
  if (count == 3 && std::strcmp(arguments[1], "--fuzz") == 0) {
    pentad::fuzz_checkpoints(std::stoul(arguments[2]));
    return 0;
  }
  for (const auto& [name, body] : tests()) {
    std::printf("%s\n", name);
    std::fflush(stdout);
    body();
  }
  std::printf("%zu tests passed\n", tests().size());
}
