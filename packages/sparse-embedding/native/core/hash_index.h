// The hash index: open addressing from an id to its entry, which is kept in a dense array.
#pragma once

#include <vector>

#include "core/memory.h"
#include "core/thread_pool.h"

namespace pentad {

enum class Tier : uint8_t { kUnused, kWaiting, kDevice, kMemory, kDisk };

// Where an id's row is, and how often the id has come. An id that waits for admission has no row,
// so its count extends into `at`.
struct Place {
  static constexpr int kAtBits = 33, kCountBits = 25;

  uint64_t at : kAtBits;
  uint64_t low_count : kCountBits;
  Tier tier : 3;
  bool changed : 1;  // Since the last save.
  bool saved : 1;    // The last save holds this id, so its removal has to be recorded.
  bool logged : 1;   // The ChangeLog has it.

  bool has_row() const { return tier > Tier::kWaiting; }
  uint64_t count() const { return low_count | (has_row() ? 0 : uint64_t{at} << kCountBits); }
  // It stops at the largest that there is room for.
  void set_count(uint64_t count) {
    count = std::min(count, (uint64_t{1} << (has_row() ? kCountBits : kCountBits + kAtBits)) - 1);
    low_count = count;
    if (!has_row()) at = count >> kCountBits;
  }
  void move_to(Tier new_tier, uint64_t new_at) {
    const uint64_t before = count();
    tier = new_tier;
    at = new_at;
    set_count(before);
  }
};

struct Entry {
  Key key;
  int64_t seen;  // The clock at its latest training lookup.
  Place place;
};
static_assert(sizeof(Entry) == 24);

using EntryId = uint32_t;
inline constexpr EntryId kAbsent = ~EntryId{0};

// No key is reserved. Insertion is split into a part that may fail and changes nothing that can be
// observed, and a part that cannot fail.
class HashIndex {
 public:
  // Keys in [0, direct_below) bypass the hash. Tests weaken the hash through `hash_mask`.
  HashIndex(size_t shards, int64_t direct_below, uint64_t hash_mask);

  // New keys, with room made for them.
  struct Insertion {
    std::vector<Key> keys;
    std::vector<EntryId> ids;      // Filled by insert().
    std::vector<uint32_t> order;   // Positions in `keys`, grouped by shard.
    std::vector<uint32_t> starts;  // Where each shard's group starts in `order`.
  };

  // Writes each key's entry, or kAbsent. Safe beside other readers.
  void find(Span<const Key> keys, EntryId* ids) const;
  // `keys` must be distinct and absent.
  Insertion prepare(std::vector<Key> keys, ThreadPool& pool);
  // The new entries wait for admission with a count of zero.
  void insert(Insertion& insertion, int64_t seen, ThreadPool& pool) noexcept;
  void erase(EntryId id) noexcept;

  Entry& operator[](EntryId id) const { return entries_[id]; }
  // Every entry's id is below this; those that are free have Tier::kUnused.
  EntryId end() const { return end_; }
  size_t size() const { return size_; }
  size_t bytes() const;

 private:
  struct Bucket {
    uint32_t tag;   // The hash's low half: it filters probes, and places the bucket on growth.
    uint32_t link;  // The entry's id plus one; zero when empty.
  };
  // A linear-probing table. Shards start at different sizes, so that they grow at different times.
  struct alignas(64) Shard {
    Array<Bucket> buckets;
    size_t capacity = 0, size = 0, first_capacity = 0;

    size_t home(uint32_t tag) const { return scale_to(tag, capacity); }
    size_t after(size_t i) const { return i + 1 == capacity ? 0 : i + 1; }
    void place(Bucket bucket);
    void reserve(size_t count);
  };

  bool is_direct(Key key) const { return static_cast<uint64_t>(key) < direct_below_; }
  uint64_t hash(Key key) const { return mix(key) & hash_mask_; }
  size_t shard_of(uint64_t hash) const { return scale_to(hash >> 32, shards_.size()); }
  EntryId probe(Key key) const;
  void unlink(Key key, EntryId id);

  std::vector<Shard> shards_;
  Array<uint32_t> direct_;
  Array<Entry> entries_;
  uint64_t direct_below_, hash_mask_;
  EntryId end_ = 0, first_free_ = kAbsent;
  size_t size_ = 0;
};

}  // namespace pentad
