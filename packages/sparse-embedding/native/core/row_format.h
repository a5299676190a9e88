// How a row is stored: as float32, or packed into 16 bits a value. Calls always see float32.
#pragma once

#include "core/base.h"

namespace pentad {

inline constexpr size_t kLargestDim = 8192;

// Checkpoints store these numbers.
enum class ValueType : uint32_t { kFloat32, kBfloat16, kFloat16 };

struct RowFormat {
  ValueType type;
  size_t dim;

  bool packed() const { return type != ValueType::kFloat32; }
  // The room that a stored row takes, in floats.
  size_t words() const { return packed() ? (dim + 1) / 2 : dim; }

  // Rounds to the nearest, and ties to even.
  void pack(const float* row, float* stored) const;
  void unpack(const float* stored, float* row) const;
  // The same for a row that `state_width` floats follow. `to` may overlap `record` from below.
  void pack_record(const float* record, size_t state_width, float* to) const;
  void unpack_record(float* record, size_t state_width) const;

  // Both leave values that pack() keeps exactly. The second takes 16 random bits for each, and
  // _table/rounding.py repeats it in stock operators.
  void round_to_nearest(float* row) const;
  void round_stochastically(float* row, const uint32_t* noise) const;
};

}  // namespace pentad
