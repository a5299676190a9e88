#include "core/hash_index.h"

#include <cmath>
#include <numeric>

namespace pentad {
namespace {

constexpr size_t kMostBuckets = size_t{1} << 32;
constexpr size_t kMostEntries = kAbsent - 1;
constexpr size_t kParallelFrom = 2048;

}  // namespace

HashIndex::HashIndex(size_t shards, int64_t direct_below, uint64_t hash_mask)
    : shards_(shards), direct_below_(direct_below), hash_mask_(hash_mask) {
  for (size_t s = 0; s < shards; ++s) {
    shards_[s].first_capacity = static_cast<size_t>(32 * std::exp2(double(s) / double(shards)));
  }
}

void HashIndex::Shard::place(Bucket bucket) {
  size_t i = home(bucket.tag);
  while (buckets[i].link != 0) i = after(i);
  buckets[i] = bucket;
  ++size;
}

void HashIndex::Shard::reserve(size_t count) {
  const auto fits = [&](size_t room) { return count * 10 <= room * 7 || room == kMostBuckets; };
  if (fits(capacity)) return;
  Shard larger;
  larger.capacity = larger.first_capacity = first_capacity;
  while (!fits(larger.capacity)) larger.capacity = std::min(2 * larger.capacity, kMostBuckets);
  larger.buckets.reserve(larger.capacity);
  for (size_t i = 0; i < capacity; ++i) {
    if (buckets[i].link != 0) larger.place(buckets[i]);
  }
  *this = std::move(larger);
}

EntryId HashIndex::probe(Key key) const {
  const uint64_t h = hash(key);
  const Shard& shard = shards_[shard_of(h)];
  for (size_t i = shard.home(h); shard.buckets[i].link != 0; i = shard.after(i)) {
    const Bucket bucket = shard.buckets[i];
    if (bucket.tag == uint32_t(h) && entries_[bucket.link - 1].key == key) return bucket.link - 1;
  }
  return kAbsent;
}

// Three passes over a block, so that the cache misses of each pass overlap: the buckets, then the
// entries whose tag matches, then the comparison of keys.
void HashIndex::find(Span<const Key> keys, EntryId* ids) const {
  constexpr size_t kBlock = 64;
  uint64_t hashes[kBlock];
  for (size_t first = 0; first < keys.size; first += kBlock) {
    const size_t count = std::min(kBlock, keys.size - first);
    const Key* key = keys.data + first;
    EntryId* id = ids + first;
    for (size_t k = 0; k < count; ++k) {
      if (is_direct(key[k])) continue;
      hashes[k] = hash(key[k]);
      const Shard& shard = shards_[shard_of(hashes[k])];
      __builtin_prefetch(shard.buckets.data() + shard.home(hashes[k]));
    }
    for (size_t k = 0; k < count; ++k) {
      uint32_t link = 0;
      if (is_direct(key[k])) {
        if (size_t(key[k]) < direct_.capacity()) link = direct_[key[k]];
      } else if (const Shard& shard = shards_[shard_of(hashes[k])]; shard.capacity != 0) {
        const uint32_t tag = hashes[k];
        size_t i = shard.home(tag);
        while (shard.buckets[i].link != 0 && shard.buckets[i].tag != tag) i = shard.after(i);
        link = shard.buckets[i].link;
      }
      id[k] = link - 1;
      if (link != 0) {
        __builtin_prefetch(&entries_[id[k]].key);
        __builtin_prefetch(&entries_[id[k]].place);
      }
    }
    for (size_t k = 0; k < count; ++k) {
      if (id[k] != kAbsent && entries_[id[k]].key != key[k]) id[k] = probe(key[k]);
    }
  }
}

HashIndex::Insertion HashIndex::prepare(std::vector<Key> new_keys, ThreadPool& pool) {
  Insertion insertion{std::move(new_keys), {}, {}, {}};
  const std::vector<Key>& keys = insertion.keys;
  if (keys.empty()) return insertion;
  if (size_ + keys.size() > kMostEntries) {
    throw Error(Fault::kExhausted, "one worker cannot track more than " +
                                       std::to_string(kMostEntries) + " ids; evict or add workers");
  }
  entries_.reserve(std::max<size_t>(end_, size_ + keys.size()));
  std::vector<uint32_t>& starts = insertion.starts;
  starts.assign(shards_.size() + 2, 0);
  for (Key key : keys) {
    if (is_direct(key)) {
      direct_.reserve(key + 1);
    } else {
      ++starts[shard_of(hash(key)) + 2];
    }
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  insertion.order.resize(starts.back());
  insertion.ids.resize(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!is_direct(keys[i])) insertion.order[starts[shard_of(hash(keys[i])) + 1]++] = i;
  }
  const size_t grain = keys.size() < kParallelFrom ? shards_.size() : 1;
  pool.split(shards_.size(), grain, [&](size_t begin, size_t end) {
    for (size_t s = begin; s < end; ++s) {
      shards_[s].reserve(shards_[s].size + starts[s + 1] - starts[s]);
    }
  });
  return insertion;
}

void HashIndex::insert(Insertion& insertion, int64_t seen, ThreadPool& pool) noexcept {
  const std::vector<Key>& keys = insertion.keys;
  if (keys.empty()) return;
  for (size_t i = 0; i < keys.size(); ++i) {
    EntryId id = first_free_;
    if (id == kAbsent) {
      id = end_++;
    } else {
      first_free_ = entries_[id].place.at;
    }
    entries_[id] = Entry{keys[i], seen, Place{0, 0, Tier::kWaiting, true, false, false}};
    insertion.ids[i] = id;
    if (is_direct(keys[i])) direct_[keys[i]] = id + 1;
  }
  size_ += keys.size();
  const size_t grain = keys.size() < kParallelFrom ? shards_.size() : 1;
  pool.split(shards_.size(), grain, [&](size_t begin, size_t end) {
    for (size_t s = begin; s < end; ++s) {
      Shard& shard = shards_[s];
      const size_t last = insertion.starts[s + 1];
      for (size_t k = insertion.starts[s]; k < last; ++k) {
        if (k + kLookahead < last) {
          const Key ahead = keys[insertion.order[k + kLookahead]];
          __builtin_prefetch(&shard.buckets[shard.home(hash(ahead))]);
        }
        const uint32_t i = insertion.order[k];
        shard.place(Bucket{uint32_t(hash(keys[i])), insertion.ids[i] + 1});
      }
    }
  });
}

// Shifts the buckets that follow back over the gap, so that no tombstones build up.
void HashIndex::unlink(Key key, EntryId id) {
  const uint64_t h = hash(key);
  Shard& shard = shards_[shard_of(h)];
  size_t gap = shard.home(h);
  while (shard.buckets[gap].link != id + 1) gap = shard.after(gap);
  for (size_t i = shard.after(gap); shard.buckets[i].link != 0; i = shard.after(i)) {
    const size_t home = shard.home(shard.buckets[i].tag);
    const bool stays = gap < i ? gap < home && home <= i : gap < home || home <= i;
    if (stays) continue;
    shard.buckets[gap] = shard.buckets[i];
    gap = i;
  }
  shard.buckets[gap] = Bucket{0, 0};
  --shard.size;
}

void HashIndex::erase(EntryId id) noexcept {
  Entry& entry = entries_[id];
  if (is_direct(entry.key)) {
    direct_[entry.key] = 0;
  } else {
    unlink(entry.key, id);
  }
  entry.place = Place{first_free_, 0, Tier::kUnused, false, false, false};
  first_free_ = id;
  --size_;
}

size_t HashIndex::bytes() const {
  size_t total = end_ * sizeof(Entry) + direct_.capacity() * sizeof(uint32_t);
  for (const Shard& shard : shards_) total += shard.capacity * sizeof(Bucket);
  return total;
}

}  // namespace pentad
