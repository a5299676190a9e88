#include "core/row_format.h"

namespace pentad {
namespace {

using Half [[gnu::may_alias]] = uint16_t;

constexpr uint32_t kSign = 0x80000000, kInfinity = 0x7F800000;
// Of float16: its smallest normal value, and what its exponent's bias is less than float32's.
constexpr float kSmallestNormal = 0x1p-14f;
constexpr uint32_t kBiasGap = (127 - 15) << 23;

inline uint32_t bits_of(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof(bits));
  return bits;
}

inline float float_of(uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

// By masks, since the compiler turns no branch around float arithmetic into vector code.
inline uint32_t choose(bool first, uint32_t a, uint32_t b) {
  return (a & -uint32_t(first)) | (b & (uint32_t(first) - 1));
}

inline uint32_t shift_to_even(uint32_t bits, int shift) {
  return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

inline uint32_t to_bfloat16(uint32_t bits) {
  return choose((bits & ~kSign) > kInfinity, 0x7FC0, shift_to_even(bits, 16));
}

inline uint32_t to_float16(uint32_t bits) {
  const uint32_t size = bits & ~kSign;
  // Floats from 0.5 to 1 are as far apart as the subnormal values, so the addition rounds.
  const uint32_t finite =
      choose(size < bits_of(kSmallestNormal), bits_of(float_of(size) + 0.5f) - bits_of(0.5f),
             shift_to_even(size - kBiasGap, 13));
  const uint32_t beyond = choose(size > kInfinity, 0x7E00, 0x7C00);
  return (bits & kSign) >> 16 | choose(size < bits_of(0x1p16f), finite, beyond);
}

inline uint32_t from_float16(uint32_t half) {
  const uint32_t exponent = half & 0x7C00, normal = ((half & 0x7FFF) << 13) + kBiasGap;
  const uint32_t subnormal = bits_of(float_of(normal + (1 << 23)) - kSmallestNormal);
  return (half & 0x8000) << 16 |
         choose(exponent == 0, subnormal, choose(exponent == 0x7C00, normal + kBiasGap, normal));
}

PENTAD_VECTORIZED void narrow(RowFormat format, const float* row, Half* stored) {
  if (format.type == ValueType::kBfloat16) {
    for_lanes(format.dim, [=](size_t j) { stored[j] = to_bfloat16(bits_of(row[j])); });
  } else {
    for_lanes(format.dim, [=](size_t j) { stored[j] = to_float16(bits_of(row[j])); });
  }
  if (format.dim % 2 != 0) stored[format.dim] = 0;
}

PENTAD_VECTORIZED void widen(RowFormat format, const Half* stored, float* row) {
  if (format.type == ValueType::kBfloat16) {
    for_lanes(format.dim, [=](size_t j) { row[j] = float_of(uint32_t{stored[j]} << 16); });
  } else {
    for_lanes(format.dim, [=](size_t j) { row[j] = float_of(from_float16(stored[j])); });
  }
}

// Adds noise to the bits that are `dropped`, and then drops them. A value below `smallest` is
// lifted by that much meanwhile, to where normal values are as far apart as the subnormal ones.
PENTAD_VECTORIZED void dither(float* row, size_t dim, const uint32_t* noise, uint32_t dropped,
                              float smallest) {
  for_lanes(dim, [=](size_t j) {
    const uint32_t bits = bits_of(row[j]), size = bits & ~kSign;
    const float lift = float_of(choose(size < bits_of(smallest), bits_of(smallest), 0));
    const uint32_t cut = (bits_of(float_of(size) + lift) + (noise[j] & dropped)) & ~dropped;
    const uint32_t rounded = bits_of(float_of(cut) - lift) | (bits & kSign);
    row[j] = float_of(choose(size < kInfinity, rounded, bits));
  });
}

}  // namespace

void RowFormat::pack(const float* row, float* stored) const {
  packed() ? narrow(*this, row, reinterpret_cast<Half*>(stored)) : copy_floats(stored, row, dim);
}

void RowFormat::unpack(const float* stored, float* row) const {
  packed() ? widen(*this, reinterpret_cast<const Half*>(stored), row)
           : copy_floats(row, stored, dim);
}

void RowFormat::pack_record(const float* record, size_t state_width, float* to) const {
  if (!packed() && to == record) return;
  float stored[kLargestDim];
  pack(record, stored);
  copy_floats(to, stored, words());
  std::memmove(to + words(), record + dim, state_width * sizeof(float));
}

void RowFormat::unpack_record(float* record, size_t state_width) const {
  if (!packed()) return;
  float stored[kLargestDim / 2];
  copy_floats(stored, record, words());
  std::memmove(record + dim, record + words(), state_width * sizeof(float));
  unpack(stored, record);
}

void RowFormat::round_to_nearest(float* row) const {
  pack_record(row, 0, row);
  unpack_record(row, 0);
}

void RowFormat::round_stochastically(float* row, const uint32_t* noise) const {
  if (type == ValueType::kBfloat16) dither(row, dim, noise, 0xFFFF, 0.0f);
  if (type == ValueType::kFloat16) dither(row, dim, noise, 0x1FFF, kSmallestNormal);
}

}  // namespace pentad
