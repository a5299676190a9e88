// The initializer: an id's initial row, as a function of the id and the seed alone.
#pragma once

#include <vector>

#include "core/base.h"

namespace pentad {

// The user's initializer draws kRows rows once. Each value of an id's row is the value in the same
// column of one of them, picked by a hash of the id and the column. _table/initializer.py repeats
// the hash in stock operators, and checkpoints rely on it: it cannot change.
class Initializer {
 public:
  static constexpr size_t kRows = 4096;

  Initializer(std::vector<float> pool, uint64_t seed);

  void fill(Key key, float* row) const;
  const std::vector<float>& pool() const { return pool_; }
  uint64_t seed() const { return seed_; }

 private:
  std::vector<float> pool_;
  std::vector<uint32_t> low_factors_, high_factors_;
  uint64_t seed_;
};

}  // namespace pentad
