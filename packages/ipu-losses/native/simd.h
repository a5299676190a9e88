// Vectors of float32 in the compiler's own notation, as wide as the flags of the including file
// allow. All of it has internal linkage: the linker must never mix two instruction sets.
#pragma once

#include <cstdint>
#include <cstring>

#include "rows.h"

#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))  // of a lambda

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Mask __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));
typedef uint8_t Bytes __attribute__((vector_size(kLanes)));

constexpr float kInfinity = __builtin_inff();

INLINE Floats Splat(float value) { return value - Floats{}; }

INLINE Mask FirstLanes(int count) {
  Mask lanes;
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
  return lanes < count;
}

// `count` elements, then zeros.
template <typename Vector>
INLINE Vector Read(const void* base, int64_t index, int count) {
  constexpr int size = sizeof(Vector) / kLanes;
  Vector vector{};
  std::memcpy(&vector, static_cast<const char*>(base) + index * size, count * size);
  return vector;
}

INLINE Floats Load(PentadType type, const void* base, int64_t index, int count) {
  if (type == kFloat32) return Read<Floats>(base, index, count);
  const Words bits = __builtin_convertvector(Read<Halves>(base, index, count), Words);
  if (type == kBFloat16) return (Floats)(bits << 16);
  // Shifted into place, a float16 is right but for its exponent's bias. A subnormal one is its
  // mantissa as an integer, scaled.
  const Words size = bits & 0x7fff;
  const Floats tiny = __builtin_convertvector((Mask)size, Floats) * 0x1p-24f;
  const Words normal = (size << 13) + (size >= 0x7c00 ? Words{} + (224u << 23) : 112u << 23);
  return (Floats)((size < 0x400 ? (Words)tiny : normal) | (bits & 0x8000) << 16);
}

// Rounds to the nearest, ties to even.
INLINE void Store(PentadType type, void* base, int64_t index, int count, Floats values) {
  if (type == kFloat32) {
    std::memcpy(static_cast<float*>(base) + index, &values, count * sizeof(float));
    return;
  }
  const Words bits = (Words)values, size = bits & 0x7fffffff;
  Words narrow;
  if (type == kBFloat16) {
    narrow = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  } else {
    // Adding 0.5 leaves a subnormal's rounded mantissa in the low bits.
    const Words tiny = (Words)((Floats)size + 0.5f) - 0x3f000000;
    const Words normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    narrow = size < 0x38800000 ? tiny : size >= 0x47800000 ? Words{} + 0x7c00 : normal;
    narrow |= bits >> 16 & 0x8000;
  }
  const Halves halves =
      __builtin_convertvector(size > 0x7f800000 ? Words{} + 0x7fff : narrow, Halves);
  std::memcpy(static_cast<uint16_t*>(base) + index, &halves, count * sizeof(uint16_t));
}

// exp(x) for x <= 0, with an error under 2e-7. It is 0 where the result would be subnormal, and NaN
// for NaN.
INLINE Floats Exp(Floats x) {
  // x / ln 2 = n + f. Adding the constant rounds n to an integer, and leaves it in the low bits.
  const Floats rounded = x * 1.44269504f + 0x1.8p23f, f = x * 1.44269504f - (rounded - 0x1.8p23f);
  Floats series =
      (f * 0.00132647239f + 0.00967151287f) * f + 0.0555073375f;  // a minimax fit of 2^f
  series = ((series * f + 0.240222421f) * f + 0.693146978f) * f + 1.0f;
  const Floats power = (Floats)(((Words)rounded << 23) + 0x3f800000);
  return x < -87.0f ? Floats{} : series * power;
}

// Folds the lanes pairwise, which keeps the chain of dependent operations short.
template <int kWidth = kLanes, typename Vector, typename Function>
INLINE float Fold(Vector vector, Function function) {
  if constexpr (kWidth == 2) {
    return function(vector[0], vector[1]);
  } else {
    typedef float Half __attribute__((vector_size(2 * kWidth)));
    Half halves[2];
    std::memcpy(halves, &vector, sizeof halves);
    return Fold<kWidth / 2>(function(halves[0], halves[1]), function);
  }
}

INLINE float Sum(Floats vector) {
  return Fold(vector, [](auto a, auto b) { return a + b; });
}

INLINE float Max(Floats vector) {
  return Fold(vector, [](auto a, auto b) { return a > b ? a : b; });
}

// Calls `body(index, count)` over [begin, end). But for the last call, `count` is a constant.
template <typename Body>
INLINE void Sweep(int64_t begin, int64_t end, Body body) {
#pragma GCC unroll 2
  for (; begin + kLanes <= end; begin += kLanes) body(begin, kLanes);
  if (begin < end) body(begin, static_cast<int>(end - begin));
}

}  // namespace
