#include "core/diagnostics.h"

namespace pentad {
namespace {

// A program may accumulate the gradients of several batches by hand before its first step.
constexpr int64_t kPassesAllowed = 20;
constexpr int kFloatBits = std::numeric_limits<float>::digits;

}  // namespace

void Diagnostics::passed(int64_t run) {
  std::lock_guard lock(mutex_);
  passed_ |= run == 0 || std::exchange(last_run_, run) != run;
}

bool Diagnostics::lacks_step() {
  std::lock_guard lock(mutex_);
  if (!watches_steps_) return false;
  passes_ += std::exchange(passed_, false);
  watches_steps_ = passes_ < kPassesAllowed;
  return !watches_steps_;
}

void Diagnostics::stepped() {
  std::lock_guard lock(mutex_);
  watches_steps_ = false;
}

bool Diagnostics::looks_rounded(Span<const Key> keys, const Config& config, int bits) {
  std::lock_guard lock(mutex_);
  if (!watches_ids_) return false;
  int64_t evidence = 0;
  for (Key key : keys) {
    const uint64_t size = key < 0 ? -uint64_t(key) : key;
    if (size >> kFloatBits == 0 || config.flags(key) != 0) continue;
    // People write ids such as 2^62 by hand, so only a known cast makes one of those evidence.
    if (bits > 1 && __builtin_popcountll(size) == 1) continue;
    const int lost = 64 - __builtin_clzll(size) - kFloatBits;
    if (__builtin_ctzll(size) < lost) return watches_ids_ = false;
    evidence += lost;
  }
  watches_ids_ = evidence < bits;
  return !watches_ids_;
}

}  // namespace pentad
