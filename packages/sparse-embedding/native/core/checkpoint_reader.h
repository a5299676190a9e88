// Reads a checkpoint's streams block by block, of any version. The manual specifies the format.
#pragma once

#include <optional>

#include "core/blocks.h"
#include "core/hash_index.h"
#include "core/row_format.h"

namespace pentad {

// Version 1 ends before `value_type`.
struct StreamHeader {
  uint32_t dim, key_bits, optimizer, changes_only;
  int64_t step, latest_time, access_threshold, eviction_threshold, coefficient;
  uint64_t seed;
  ValueType value_type;
  uint32_t unused;
};
static_assert(sizeof(StreamHeader) == 72);

// The items of each block type start with as much of this as they have; a row's record follows.
struct ItemHead {
  Key key;
  int64_t seen;
  uint64_t count;
};

// The ids that one of `workers` holds.
struct WorkerShard {
  size_t rank = 0, workers = 1;
};

// Rows with what is known of their ids.
struct Records {
  std::vector<Key> keys;
  std::vector<float> rows;
  std::vector<int64_t> counts, seen;
};

class CheckpointReader {
 public:
  struct Item {
    ItemHead head;
    const char* record;
  };

  explicit CheckpointReader(std::vector<Source> newest_first) : sources_(std::move(newest_first)) {}

  // The next block, checked, or nothing after the last. What follows is about that block.
  std::optional<BlockType> next();
  const StreamHeader& header() const { return header_; }
  Span<const char> payload() const { return blocks_->payload(); }
  // Its items that are the shard's and that `known` lacks, by key.
  std::vector<Item> new_items(const HashIndex& known, WorkerShard shard) const;
  // Unpacks a row, and with `state` copies its optimizer state too.
  void read_record(const Item& item, float* row, float* state) const;

 private:
  void read_header();
  size_t head_size() const;
  size_t item_size() const;
  RowFormat format() const { return {header_.value_type, header_.dim}; }

  std::vector<Source> sources_;
  size_t opened_ = 0;
  std::optional<BlockReader> blocks_;
  BlockType type_ = BlockType::kEnd;
  StreamHeader header_{};
  uint32_t version_ = 0;
  size_t state_width_ = 0, pool_bytes_left_ = 0;
};

// The rows of a checkpoint, each once. It remembers the shard's ids in the increments, and no
// others.
class CheckpointScan {
 public:
  CheckpointScan(std::vector<Source> newest_first, WorkerShard shard)
      : reader_(std::move(newest_first)), shard_(shard) {}

  // Those of the next block that has any; none after the last.
  Records next();

 private:
  CheckpointReader reader_;
  WorkerShard shard_;
  HashIndex known_{16, 0, ~uint64_t{0}};
  ThreadPool alone_{1};
};

// Checks the sources' framing and checksums without a table to load them into.
void verify_checkpoint(std::vector<Source> sources);

}  // namespace pentad
