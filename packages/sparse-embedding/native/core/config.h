// What is fixed when a table is made.
#pragma once

#include <algorithm>
#include <vector>

#include "core/optimizers.h"
#include "core/row_format.h"

namespace pentad {

inline constexpr size_t kUnbounded = size_t{1} << 40;

// What a lookup says of each id beside its row.
enum Flag : uint8_t { kHasRow = 1, kPadding = 2, kFrozen = 4 };

struct Config {
  std::string name;
  size_t dim = 1;
  uint32_t key_bits = 64;
  ValueType value_type = ValueType::kFloat32;
  Optimizer optimizer;
  size_t device_rows = 0, memory_rows = kUnbounded, disk_rows = 0;
  std::vector<std::string> folders;
  size_t shards = 1;
  bool fused = true;  // Optimizer state lies beside its row.
  int64_t direct_below = 0;
  std::vector<Key> padding;  // Sorted.
  bool freeze_padding = false;
  uint64_t hash_mask = ~uint64_t{0};

  RowFormat format() const { return {value_type, dim}; }
  size_t state_width() const { return optimizer.state_width(dim); }
  // A record is a row followed by its optimizer state: as calls see it, and as it is stored.
  size_t width() const { return dim + state_width(); }
  size_t stored_width() const { return format().words() + state_width(); }
  size_t capacity() const { return device_rows + memory_rows + disk_rows; }
  uint8_t flags(Key key) const {
    if (padding.empty() || !std::binary_search(padding.begin(), padding.end(), key)) return 0;
    return freeze_padding ? kPadding | kFrozen : kPadding;
  }
};

}  // namespace pentad
