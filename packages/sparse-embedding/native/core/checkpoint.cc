#include "core/checkpoint.h"

namespace pentad {
namespace {

constexpr size_t kHeadFloats = sizeof(ItemHead) / sizeof(float);
// While reading, a removed id waits with this count, which hides it from older streams.
constexpr uint64_t kRemovedMark = 0;

template <typename T>
void write_array(BlockWriter& writer, BlockType type, const std::vector<T>& items) {
  constexpr size_t kPerBlock = kLargestBlock / sizeof(T);
  for (size_t first = 0; first < items.size(); first += kPerBlock) {
    writer.write(type, &items[first], std::min(kPerBlock, items.size() - first) * sizeof(T));
  }
}

// Calls flush(ids) for runs of at most `limit` entries that pass `wanted`.
template <typename Wanted, typename Flush>
void in_runs(const HashIndex& index, size_t limit, Wanted wanted, Flush flush) {
  std::vector<EntryId> ids;
  for (EntryId id = 0; id < index.end(); ++id) {
    if (wanted(index[id].place)) ids.push_back(id);
    if (ids.size() < limit && (ids.empty() || id + 1 < index.end())) continue;
    flush(ids);
    ids.clear();
  }
}

class Loader {
 public:
  Loader(const Config& config, std::vector<Source> sources, LoadOptions options, ThreadPool& pool)
      : config_(config),
        options_(options),
        pool_(pool),
        reader_(std::move(sources)),
        contents_(std::make_unique<Contents>(config, pool)) {}

  std::unique_ptr<Contents> read() {
    while (const std::optional<BlockType> type = reader_.next()) {
      if (type == BlockType::kHeader) read_header();
      if (type == BlockType::kPool && !contents_->initializer) read_pool();
      if (holds_items(*type)) read_items(*type);
    }
    if (!contents_->initializer) throw Error(Fault::kDamaged, "the checkpoint holds no full save");
    HashIndex& index = contents_->index;
    for (EntryId id = 0; id < index.end(); ++id) {
      const Place place = index[id].place;
      if (place.tier == Tier::kWaiting && place.count() == kRemovedMark) index.erase(id);
    }
    return std::move(contents_);
  }

 private:
  void read_header() {
    const StreamHeader& header = reader_.header();
    const auto differs = [](const std::string& saved, const std::string& wanted) {
      return Error(Fault::kInvalid, "the checkpoint has " + saved + ", but the table has " +
                                        wanted + "; make the table as the saved one was made");
    };
    if (header.dim != config_.dim) {
      throw differs("dim " + std::to_string(header.dim), "dim " + std::to_string(config_.dim));
    }
    if (header.key_bits > config_.key_bits) throw differs("int64 keys", "int32 keys");
    if (header.optimizer != uint32_t(config_.optimizer.kind) && !options_.rows_only) {
      throw differs(std::string("the optimizer ") + optimizer_name(header.optimizer),
                    optimizer_name(uint32_t(config_.optimizer.kind)));
    }
    if (!std::exchange(newest_, false)) return;
    contents_->step = options_.rows_only ? 0 : header.step;
    contents_->clock = Clock(header.latest_time);
    contents_->policy = {header.access_threshold, header.eviction_threshold, header.coefficient};
    if (header.latest_time == kNoTime) clock_set_back_ = header.step - contents_->step;
  }

  void read_pool() {
    const Span<const char> payload = reader_.payload();
    drawn_.resize(Initializer::kRows * config_.dim);
    std::memcpy(reinterpret_cast<char*>(drawn_.data()) + drawn_bytes_, payload.data, payload.size);
    if ((drawn_bytes_ += payload.size) < drawn_.size() * sizeof(float)) return;
    contents_->initializer =
        std::make_shared<Initializer>(std::move(drawn_), reader_.header().seed, config_.value_type);
  }

  void read_items(BlockType type) {
    HashIndex& index = contents_->index;
    const auto items = reader_.new_items(index, options_.shard);
    std::vector<Key> keys;
    for (const auto& item : items) keys.push_back(item.head.key);
    HashIndex::Insertion insertion = index.prepare(std::move(keys), pool_);
    index.insert(insertion, 0, pool_);
    std::vector<Move> moves;
    for (uint32_t k = 0; k < items.size(); ++k) {
      const ItemHead& item = items[k].head;
      Entry& entry = index[insertion.ids[k]];
      entry.seen = std::max(item.seen, kNoTime + clock_set_back_) - clock_set_back_;
      entry.place.set_count(item.count);
      if (type == BlockType::kRows)
        moves.push_back(Move{item.key, k, insertion.ids[k], entry.place});
    }
    const Tiers::Edit edit = [&](const Move& move, float* row, float* state) {
      reader_.read_record(items[move.item], row, options_.rows_only ? nullptr : state);
      if (options_.rows_only) config_.optimizer.reset(state, config_.dim);
    };
    Tiers& tiers = contents_->tiers;
    Tiers::Transfer transfer = tiers.stage(std::move(moves), Tiers::Intent::kRewrite, {}, edit);
    tiers.commit(transfer, edit);
  }

  const Config& config_;
  LoadOptions options_;
  ThreadPool& pool_;
  CheckpointReader reader_;
  std::unique_ptr<Contents> contents_;
  std::vector<float> drawn_;
  size_t drawn_bytes_ = 0;
  bool newest_ = true;
  int64_t clock_set_back_ = 0;  // A clock that counts steps starts afresh with them.
};

ItemHead head_of(const Entry& entry) { return {entry.key, entry.seen, entry.place.count()}; }

void write_rows(BlockWriter& writer, const Config& config, const Contents& contents,
                const std::vector<EntryId>& ids, const DeviceReader& device) {
  const size_t stride = kHeadFloats + config.width(), stored = kHeadFloats + config.stored_width();
  Scratch<float> block(ids.size() * stride);
  std::vector<Place> places(ids.size());
  std::vector<float*> records(ids.size());
  for (size_t k = 0; k < ids.size(); ++k) {
    places[k] = contents.index[ids[k]].place;
    records[k] = &block[k * stride + kHeadFloats];
  }
  contents.tiers.read(places, records, config.width(), device);
  for (size_t k = 0; k < ids.size(); ++k) {
    const ItemHead head = head_of(contents.index[ids[k]]);
    std::memcpy(&block[k * stored], &head, sizeof(head));
    config.format().pack_record(records[k], config.state_width(), &block[k * stored + kHeadFloats]);
  }
  writer.write(BlockType::kRows, block.data(), ids.size() * stored * sizeof(float));
}

}  // namespace

uint32_t write_checkpoint(const Config& config, const Contents& contents,
                          const DeviceReader& device, bool changes_only, Sink& sink) {
  const HashIndex& index = contents.index;
  const StreamHeader header{uint32_t(config.dim),
                            config.key_bits,
                            uint32_t(config.optimizer.kind),
                            changes_only,
                            contents.step,
                            contents.clock.latest(),
                            contents.policy.access_threshold,
                            contents.policy.eviction_threshold,
                            contents.policy.coefficient,
                            contents.initializer->seed(),
                            config.value_type,
                            0};
  BlockWriter writer(sink);
  writer.write(BlockType::kHeader, &header, sizeof(header));
  if (!changes_only) write_array(writer, BlockType::kPool, contents.initializer->pool());
  in_runs(
      index, kLargestBlock / sizeof(float) / (kHeadFloats + config.width()),
      [&](Place place) { return place.has_row() && (place.changed || !changes_only); },
      [&](const std::vector<EntryId>& ids) { write_rows(writer, config, contents, ids, device); });
  in_runs(
      index, kLargestBlock / sizeof(ItemHead),
      [&](Place place) { return place.tier == Tier::kWaiting && (place.changed || !changes_only); },
      [&](const std::vector<EntryId>& ids) {
        std::vector<ItemHead> items;
        for (EntryId id : ids) items.push_back(head_of(index[id]));
        write_array(writer, BlockType::kWaiting, items);
      });
  // Last, so that an id that was removed and then came back is read as present.
  if (changes_only) write_array(writer, BlockType::kRemoved, contents.removed);
  writer.write(BlockType::kEnd, nullptr, 0);
  return writer.checksum();
}

void mark_saved(Contents& contents, uint64_t name) {
  for (EntryId id = 0; id < contents.index.end(); ++id) {
    Place& place = contents.index[id].place;
    place.changed = false;
    place.saved = true;
  }
  contents.removed = std::vector<Key>();
  contents.last_save = name;
}

std::unique_ptr<Contents> read_checkpoint(const Config& config,
                                          const std::vector<Source>& newest_first,
                                          LoadOptions options, ThreadPool& pool) {
  return Loader(config, newest_first, options, pool).read();
}

}  // namespace pentad
