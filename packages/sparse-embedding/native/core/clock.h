// The time that eviction goes by, and its defence against timestamps in another unit.
#pragma once

#include "core/hash_index.h"

namespace pentad {

class Clock {
 public:
  // The latest time of a lookup that is mostly far ahead of the clock. Any real time is larger, so
  // workers combine theirs by taking the maximum.
  static constexpr int64_t kAllAhead = kNoTime + 1;

  struct Screened {
    int64_t latest;
    bool set_aside;
  };
  // What a lookup's timestamps are clamped to before they are noted.
  struct Bounds {
    int64_t low, high;
  };

  explicit Clock(int64_t latest = kNoTime) : latest_(latest) {}

  int64_t latest() const { return latest_; }
  int64_t now(int64_t step) const { return latest_ != kNoTime ? latest_ : step; }
  // The latest of one worker's timestamps that can be trusted.
  Screened screen(Span<const int64_t> times) const;
  // Takes the largest screened time of all workers, and restamps `index` if the unit has changed.
  Bounds advance(int64_t time, int64_t step, HashIndex& index) noexcept;

 private:
  bool strays_go_on() const;

  int64_t latest_;
  // The lookups in a row that were far from the clock, and the steps that they span.
  int64_t stray_lookups_ = 0, stray_steps_ = 0, last_stray_step_ = 0;
};

}  // namespace pentad
