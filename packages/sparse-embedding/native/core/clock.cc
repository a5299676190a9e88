#include "core/clock.h"

#include <algorithm>

namespace pentad {
namespace {

// Units of time are 1000 apart. A clock that counts from near zero may grow by any factor at first.
constexpr int64_t kWildRatio = 300, kSmallestReference = 100;
constexpr int64_t kStepsToFollow = 8, kLookupsToFollow = 256;

bool far_above(int64_t time, int64_t reference) {
  return reference > 0 && time / kWildRatio >= std::max(reference, kSmallestReference);
}

int64_t positive_median(Span<const int64_t> times) {
  std::vector<int64_t> positive;
  for (int64_t time : times) {
    if (time > 0) positive.push_back(time);
  }
  const auto middle = positive.begin() + (positive.size() - 1) / 2;
  std::nth_element(positive.begin(), middle, positive.end());
  return *middle;
}

// Entries seen after `limit` count as seen at `time`.
void restamp(HashIndex& index, int64_t limit, int64_t time) {
  for (EntryId id = 0; id < index.end(); ++id) {
    if (limit != kNoTime && index[id].seen <= limit) continue;
    index[id].seen = time;
    index[id].place.changed = true;
  }
}

}  // namespace

bool Clock::strays_go_on() const {
  return stray_steps_ >= kStepsToFollow || stray_lookups_ >= kLookupsToFollow;
}

Clock::Screened Clock::screen(Span<const int64_t> times) const {
  if (times.empty()) return {kNoTime, false};
  const int64_t largest = *std::max_element(times.begin(), times.end());
  if (largest <= 0) return {largest == kAllAhead ? largest + 1 : largest, false};
  if (latest_ > 0 && !far_above(largest, latest_)) {
    return {largest, far_above(latest_, largest) && !strays_go_on()};
  }
  const int64_t median = positive_median(times);
  const bool mostly_ahead = far_above(median, latest_);
  if (mostly_ahead && !strays_go_on()) return {kAllAhead, true};
  const int64_t reference = mostly_ahead || latest_ <= 0 ? median : latest_;
  int64_t latest = median;
  for (int64_t time : times) {
    if (!far_above(time, reference)) latest = std::max(latest, time);
  }
  return {latest, latest != largest};
}

Clock::Bounds Clock::advance(int64_t time, int64_t step, HashIndex& index) noexcept {
  if (time == kNoTime) return {kNoTime, now(step)};
  const bool ahead = time == kAllAhead && latest_ > 0, behind = far_above(latest_, time);
  if (ahead || (behind && !strays_go_on())) {
    // A table that takes no steps has only its lookups to count.
    stray_steps_ += stray_lookups_++ == 0 || step == 0 || step != last_stray_step_;
    last_stray_step_ = step;
    // Being one past the clock marks the ids to carry along if it then jumps ahead.
    const int64_t stamp = latest_ + (ahead && latest_ < std::numeric_limits<int64_t>::max());
    return {stamp, stamp};
  }
  // The first timestamp changes the unit too: ids stamped in steps count as seen just then.
  if (latest_ == kNoTime || behind || far_above(time, latest_)) {
    restamp(index, std::min(latest_, time), time);
  }
  latest_ = behind ? time : std::max(latest_, time);
  stray_lookups_ = stray_steps_ = 0;
  return {kNoTime, latest_};
}

}  // namespace pentad
