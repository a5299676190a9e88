// The initializer: an id's initial row, as a function of the id and the seed alone.
#pragma once

#include <vector>

#include "core/row_format.h"

namespace pentad {

// The user's initializer draws kRows rows once. Each value of an id's row is the value in the same
// column of one of them, picked by a hash of the id and the column. _table/initializer.py repeats
// the hash in stock operators, and checkpoints rely on it: it cannot change.
class Initializer {
 public:
  static constexpr size_t kRows = 4096;

  // The pool is rounded to `type`, so that an id reads the same before and after it gets its row.
  Initializer(std::vector<float> pool, uint64_t seed, ValueType type = ValueType::kFloat32);

  void fill(Key key, float* row) const;
  // For stochastic rounding: the hash of an id's update, and from it 16 random bits for each
  // column.
  uint64_t rounding_hash(Key key, int64_t step) const { return mix(mix(mix(key) + seed_) + step); }
  void fill_noise(uint64_t hash, uint32_t* noise) const;
  const std::vector<float>& pool() const { return pool_; }
  uint64_t seed() const { return seed_; }

 private:
  std::vector<float> pool_;
  std::vector<uint32_t> low_factors_, high_factors_;
  uint64_t seed_;
};

}  // namespace pentad
