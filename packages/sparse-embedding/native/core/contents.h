// All that a checkpoint holds. Loading builds a second one and swaps it in.
#pragma once

#include "core/clock.h"
#include "core/initializer.h"
#include "core/tiers.h"

namespace pentad {

// Admission and eviction. A threshold of -1 is off.
struct Policy {
  static constexpr int64_t kUnset = -2;
  int64_t access_threshold = kUnset, eviction_threshold = kUnset, coefficient = kUnset;

  // This policy with the values that `newer` sets.
  Policy with(Policy newer) const {
    const auto pick = [](int64_t old, int64_t given) { return given == kUnset ? old : given; };
    return {pick(access_threshold, newer.access_threshold),
            pick(eviction_threshold, newer.eviction_threshold),
            pick(coefficient, newer.coefficient)};
  }
};

struct Contents {
  Contents(const Config& config, ThreadPool& pool)
      : index(config.shards, config.direct_below, config.hash_mask), tiers(config, index, pool) {}

  int64_t now() const { return clock.now(step); }

  HashIndex index;
  Tiers tiers;
  std::shared_ptr<const Initializer> initializer;
  Policy policy{-1, -1, 1};
  int64_t step = 0;
  Clock clock;
  // Names the save that the entries' `changed` bits and `removed` are relative to; zero for none.
  uint64_t last_save = 0;
  std::vector<Key> removed;
};

}  // namespace pentad
