// Signs that a program misuses a table, which show only at run time. Each is reported once.
#pragma once

#include <mutex>

#include "core/config.h"

namespace pentad {

// _core/diagnostics.py has the warning for each, in this order.
enum class Symptom : int32_t { kNeverStepped, kRoundedIds, kWildTimestamp };

class Diagnostics {
 public:
  // Notes that a batch's pass is complete, by a gradient or by the `run` of a graph that it was in.
  void passed(int64_t run = 0);
  // For a training lookup to ask. True when many passes have gone by without the first step.
  bool lacks_step();
  void stepped();
  // True when all large ids so far fit a float32 exactly, and those of `keys` alone would do so by
  // a chance of 2^-bits at most.
  bool looks_rounded(Span<const Key> keys, const Config& config, int bits);

 private:
  std::mutex mutex_;
  bool watches_steps_ = true, watches_ids_ = true, passed_ = false;
  int64_t passes_ = 0, last_run_ = 0;
};

}  // namespace pentad
