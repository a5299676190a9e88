// The numbered slots of the device or memory tier, and their cache replacement policy.
#pragma once

#include <vector>

#include "core/hash_index.h"

namespace pentad {

class Slots {
 public:
  // Only a tier with another below it (`spills`) keeps track of which rows are in use.
  Slots(size_t capacity, bool spills) : capacity_(capacity), spills_(spills) {}

  size_t capacity() const { return capacity_; }
  size_t size() const { return end_ - free_count_; }
  size_t room() const { return capacity_ - size(); }
  size_t end() const { return end_; }
  size_t bytes() const { return spills_ ? end_ * sizeof(Use) : 0; }

  // Lets the tier grow to `count` rows without an allocation.
  void reserve(size_t count) {
    free_.reserve(count);
    if (spills_) uses_.reserve(count);
  }

  uint32_t take(EntryId owner) noexcept {
    const uint32_t slot = free_count_ != 0 ? free_[--free_count_] : end_++;
    if (spills_) uses_[slot] = Use{owner, call_, 0};
    return slot;
  }

  void release(uint32_t slot) noexcept {
    free_[free_count_++] = slot;
    if (spills_) uses_[slot].owner = kAbsent;
  }

  EntryId owner(uint32_t slot) const {
    return spills_ && slot < end_ ? uses_[slot].owner : kAbsent;
  }

  // Rows touched from here on are safe from coldest() until the next call.
  void begin_call() { ++call_; }

  void prefetch(uint32_t slot) const {
    if (spills_) __builtin_prefetch(&uses_[slot]);
  }

  void touch(uint32_t slot) {
    if (!spills_) return;
    Use& use = uses_[slot];
    use.call = call_;
    if (use.heat < kHottest) ++use.heat;
  }

  // Up to `count` slots to empty, by CLOCK with use counts, an approximation of LRU: the hand cools
  // each row that it passes. A row that was used once goes first, so a stream of rare ids cannot
  // flush out the frequent ones.
  std::vector<uint32_t> coldest(size_t count) {
    std::vector<uint32_t> chosen;
    for (size_t passed = 0; spills_ && chosen.size() < count && passed < end_; ++hand_) {
      if (hand_ >= end_) hand_ = 0;
      Use& use = uses_[hand_];
      if (use.owner == kAbsent || use.call == call_) {
        ++passed;
        continue;
      }
      passed = 0;
      if (use.heat != 0) {
        --use.heat;
      } else {
        use.call = call_;
        chosen.push_back(hand_);
      }
    }
    return chosen;
  }

 private:
  static constexpr uint8_t kHottest = 7;
  struct Use {
    EntryId owner;
    uint16_t call;  // It wraps, which at worst spares a cold row for one call.
    uint8_t heat;
  };

  size_t capacity_;
  bool spills_;
  Array<uint32_t> free_;
  Array<Use> uses_;
  uint32_t end_ = 0, free_count_ = 0, hand_ = 0;
  uint16_t call_ = 0;
};

}  // namespace pentad
