// What every part of the core shares: errors, hashing and the vector-code helpers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <string>
#include <utility>

// Compiles a function once per instruction set; the loader picks one. The thread sanitizer's
// runtime is not up yet when the loader does so.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__)
#define PENTAD_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default"), flatten))
#else
#define PENTAD_VECTORIZED
#endif

namespace pentad {

using Key = int64_t;

inline constexpr int64_t kNoTime = std::numeric_limits<int64_t>::min();

enum class Fault { kInvalid, kExhausted, kDamaged, kMisuse, kIo };

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

// Throws unless the arguments of a call agree with each other.
inline void require(bool condition, const char* what) {
  if (!condition) throw Error(Fault::kInvalid, what);
}

// A view of someone else's array.
template <typename T>
struct Span {
  T* data = nullptr;
  size_t size = 0;

  Span() = default;
  Span(T* first, size_t count) : data(first), size(count) {}
  template <typename Container, typename = decltype(std::declval<Container&>().data())>
  Span(Container& items) : data(items.data()), size(items.size()) {}

  T& operator[](size_t i) const { return data[i]; }
  T* begin() const { return data; }
  T* end() const { return data + size; }
  bool empty() const { return size == 0; }
};

// The SplitMix64 finalizer: a bijection in which every input bit reaches every output bit.
inline uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
  return x ^ (x >> 31);
}

// Maps 32 random bits evenly onto [0, range).
inline size_t scale_to(uint32_t bits, size_t range) { return (uint64_t{bits} * range) >> 32; }

// The worker that holds `key`. The offset makes it independent of the index's own hash.
inline size_t owner_of(Key key, size_t workers) {
  return scale_to(mix(static_cast<uint64_t>(key) + 0x9E3779B97F4A7C15ull) >> 32, workers);
}

// How many rows ahead of its use a row is requested from memory.
inline constexpr size_t kLookahead = 16;

// Requests the start of a row; the hardware prefetcher follows a longer one by itself.
inline void prefetch_row(const float* row, size_t width) {
  const size_t floats = width < 128 ? width : 128;
  for (size_t j = 0; j < floats; j += 16) __builtin_prefetch(row + j);
  // A row that starts inside a cache line, as those of row-wise Adagrad do, reaches one more.
  if (floats > 1) __builtin_prefetch(row + floats - 1);
}

// Calls body(j) for j in [0, n), in runs of fixed length that compile to whole vectors.
template <typename Body>
inline void for_lanes(size_t n, Body body) {
  size_t j = 0;
  for (; j + 16 <= n; j += 16) {
#pragma GCC ivdep
    for (size_t k = 0; k < 16; ++k) body(j + k);
  }
  for (; j + 4 <= n; j += 4) {
#pragma GCC ivdep
    for (size_t k = 0; k < 4; ++k) body(j + k);
  }
  for (; j < n; ++j) body(j);
}

// The order of the additions is fixed, so every instruction set gives the same bits.
inline float sum_of_squares(const float* values, size_t n, float scale) {
  float lanes[16] = {}, total = 0;
  size_t j = 0;
  for (; j + 16 <= n; j += 16) {
    for (size_t k = 0; k < 16; ++k) lanes[k] += (scale * values[j + k]) * (scale * values[j + k]);
  }
  for (; j < n; ++j) total += (scale * values[j]) * (scale * values[j]);
  for (size_t k = 0; k < 8; ++k) lanes[k] += lanes[k + 8];
  for (size_t k = 0; k < 4; ++k) lanes[k] += lanes[k + 4];
  return total + ((lanes[0] + lanes[2]) + (lanes[1] + lanes[3]));
}

inline void copy_floats(float* to, const float* from, size_t n) {
  if (n != 0) std::memcpy(to, from, n * sizeof(float));
}

}  // namespace pentad
