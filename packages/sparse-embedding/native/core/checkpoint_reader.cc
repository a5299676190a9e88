#include "core/checkpoint_reader.h"

#include "core/initializer.h"
#include "core/optimizers.h"

namespace pentad {
namespace {

constexpr int64_t kLargestStep = int64_t{1} << 62;

}  // namespace

std::optional<BlockType> CheckpointReader::next() {
  if (type_ == BlockType::kEnd) {
    if (!blocks_ || blocks_->at_end()) {
      if (opened_ == sources_.size()) return std::nullopt;
      blocks_.emplace(sources_[opened_++]);
    }
    read_header();
    return type_;
  }
  type_ = blocks_->next();
  const size_t size = payload().size;
  if (pool_bytes_left_ != 0) {
    if (type_ != BlockType::kPool || size == 0 || size > pool_bytes_left_) {
      blocks_->refuse("its initial rows are incomplete");
    }
    pool_bytes_left_ -= size;
  } else if (type_ != BlockType::kEnd) {
    if (size % item_size() != 0) blocks_->refuse("a block holds part of an item");
  } else if (const int64_t wanted = sources_[opened_ - 1].checksum;
             blocks_->at_end() && wanted >= 0 && wanted != blocks_->checksum()) {
    blocks_->refuse("it is not the file that was saved");
  }
  return type_;
}

void CheckpointReader::read_header() {
  version_ = blocks_->begin_stream();
  type_ = blocks_->next();
  const size_t size = version_ == 1 ? offsetof(StreamHeader, value_type) : sizeof(StreamHeader);
  if (type_ != BlockType::kHeader || payload().size != size) blocks_->refuse("it has no header");
  StreamHeader& header = header_ = {};
  std::memcpy(&header, payload().data, size);
  if (header.dim < 1 || header.dim > kLargestDim || header.value_type > ValueType::kFloat16 ||
      header.optimizer > uint32_t(OptimizerKind::kLast) || header.step < 0 ||
      header.step > kLargestStep || header.access_threshold < -1 ||
      header.eviction_threshold < -1 || header.coefficient < 1 ||
      header.coefficient > std::numeric_limits<int32_t>::max()) {
    blocks_->refuse("its header is out of range");
  }
  state_width_ = Optimizer{OptimizerKind(header.optimizer)}.state_width(header.dim);
  pool_bytes_left_ = header.changes_only ? 0 : Initializer::kRows * header.dim * sizeof(float);
}

size_t CheckpointReader::head_size() const {
  if (type_ == BlockType::kRemoved) return sizeof(Key);
  if (type_ == BlockType::kWaiting) return sizeof(ItemHead);
  if (type_ != BlockType::kRows) blocks_->refuse("a block is out of place");
  return version_ == 1 ? offsetof(ItemHead, count) : sizeof(ItemHead);
}

size_t CheckpointReader::item_size() const {
  const size_t floats = type_ == BlockType::kRows ? format().words() + state_width_ : 0;
  return head_size() + floats * sizeof(float);
}

std::vector<CheckpointReader::Item> CheckpointReader::new_items(const HashIndex& known,
                                                                WorkerShard shard) const {
  const size_t head = head_size(), size = item_size();
  std::vector<Item> items;
  for (const char* at = payload().begin(); at != payload().end(); at += size) {
    Item item{{0, 0, 0}, at + head};
    std::memcpy(&item.head, at, head);
    if (owner_of(item.head.key, shard.workers) == shard.rank) items.push_back(item);
  }
  std::sort(items.begin(), items.end(), [](const Item& a, const Item& b) {
    return std::pair(a.head.key, a.record) < std::pair(b.head.key, b.record);
  });
  const auto same_key = [](const Item& a, const Item& b) { return a.head.key == b.head.key; };
  items.erase(std::unique(items.begin(), items.end(), same_key), items.end());
  std::vector<Key> keys;
  for (const Item& item : items) keys.push_back(item.head.key);
  std::vector<EntryId> ids(keys.size());
  known.find(keys, ids.data());
  size_t kept = 0;
  for (size_t k = 0; k < ids.size(); ++k) {
    if (ids[k] == kAbsent) items[kept++] = items[k];
  }
  items.resize(kept);
  return items;
}

void CheckpointReader::read_record(const Item& item, float* row, float* state) const {
  const size_t row_bytes = format().words() * sizeof(float);
  std::memcpy(row, item.record, row_bytes);
  format().unpack_record(row, 0);
  if (state != nullptr && state_width_ != 0) {
    std::memcpy(state, item.record + row_bytes, state_width_ * sizeof(float));
  }
}

Records CheckpointScan::next() {
  Records records;
  while (records.keys.empty()) {
    const std::optional<BlockType> type = reader_.next();
    if (!type) break;
    if (!holds_items(*type)) continue;
    const auto items = reader_.new_items(known_, shard_);
    std::vector<Key> keys;
    for (const auto& item : items) keys.push_back(item.head.key);
    if (reader_.header().changes_only) {
      HashIndex::Insertion insertion = known_.prepare(keys, alone_);
      known_.insert(insertion, 0, alone_);
    }
    if (type != BlockType::kRows) continue;
    const size_t dim = reader_.header().dim;
    records.keys = std::move(keys);
    records.rows.resize(items.size() * dim);
    for (size_t k = 0; k < items.size(); ++k) {
      reader_.read_record(items[k], &records.rows[k * dim], nullptr);
      records.counts.push_back(items[k].head.count);
      records.seen.push_back(items[k].head.seen);
    }
  }
  return records;
}

void verify_checkpoint(std::vector<Source> sources) {
  for (CheckpointReader reader(std::move(sources)); reader.next();) continue;
}

}  // namespace pentad
