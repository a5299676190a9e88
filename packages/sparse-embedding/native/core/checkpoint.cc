#include "core/checkpoint.h"

namespace pentad {
namespace {

struct Header {
  uint32_t dim, key_bits, optimizer, changes_only;
  int64_t step, latest_time, access_threshold, eviction_threshold, coefficient;
  uint64_t seed;
};
static_assert(sizeof(Header) == 64);

// The items of each block type start with as much of this as they have; a row's record follows.
struct Item {
  Key key;
  int64_t seen;
  uint64_t count;
};
constexpr size_t kRowPrefix = sizeof(Key) + sizeof(int64_t);
constexpr int64_t kLargestStep = int64_t{1} << 62;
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

template <typename Read>
void each_stream(const Source& source, Read read) {
  BlockReader reader(source);
  do {
    reader.begin_stream();
    read(reader);
  } while (!reader.at_end());
  if (source.checksum >= 0 && source.checksum != reader.checksum()) {
    reader.refuse("it is not the file that was saved");
  }
}

class Loader {
 public:
  Loader(const Config& config, WorkerShard shard, ThreadPool& pool)
      : config_(config),
        shard_(shard),
        pool_(pool),
        contents_(std::make_unique<Contents>(config, pool)) {}

  void read(const Source& source) {
    each_stream(source, [this](BlockReader& reader) { read_stream(reader); });
  }

  std::unique_ptr<Contents> finish() {
    if (!contents_->initializer) throw Error(Fault::kDamaged, "the checkpoint holds no full save");
    HashIndex& index = contents_->index;
    for (EntryId id = 0; id < index.end(); ++id) {
      const Place place = index[id].place;
      if (place.tier == Tier::kWaiting && place.at == kRemovedMark) index.erase(id);
    }
    return std::move(contents_);
  }

 private:
  void read_stream(BlockReader& reader) {
    const Header header = read_header(reader);
    const size_t pool_size = header.changes_only ? 0 : Initializer::kRows * config_.dim;
    std::vector<float> pool(pool_size);
    for (size_t done = 0; done < pool_size * sizeof(float); done += reader.payload().size) {
      if (reader.next() != BlockType::kPool || reader.payload().empty() ||
          done + reader.payload().size > pool_size * sizeof(float)) {
        reader.refuse("its initial rows are incomplete");
      }
      std::memcpy(reinterpret_cast<char*>(pool.data()) + done, reader.payload().data,
                  reader.payload().size);
    }
    if (pool_size != 0 && !contents_->initializer) {
      contents_->initializer = std::make_shared<Initializer>(std::move(pool), header.seed);
    }
    for (BlockType type; (type = reader.next()) != BlockType::kEnd;) read_items(reader, type);
  }

  Header read_header(BlockReader& reader) {
    Header header;
    if (reader.next() != BlockType::kHeader || reader.payload().size != sizeof(header)) {
      reader.refuse("it has no header");
    }
    std::memcpy(&header, reader.payload().data, sizeof(header));
    const auto differs = [](const std::string& saved, const std::string& wanted) {
      return Error(Fault::kInvalid, "the checkpoint has " + saved + ", but the table has " +
                                        wanted + "; make the table as the saved one was made");
    };
    if (header.dim != config_.dim) {
      throw differs("dim " + std::to_string(header.dim), "dim " + std::to_string(config_.dim));
    }
    if (header.key_bits > config_.key_bits) throw differs("int64 keys", "int32 keys");
    if (header.optimizer != uint32_t(config_.optimizer.kind)) {
      throw differs(std::string("the optimizer ") + optimizer_name(header.optimizer),
                    optimizer_name(uint32_t(config_.optimizer.kind)));
    }
    if (header.step < 0 || header.step > kLargestStep || header.access_threshold < -1 ||
        header.eviction_threshold < -1 || header.coefficient < 1 ||
        header.coefficient > std::numeric_limits<int32_t>::max()) {
      reader.refuse("its header is out of range");
    }
    if (std::exchange(newest_, false)) {
      contents_->step = header.step;
      contents_->clock = Clock(header.latest_time);
      contents_->policy = {header.access_threshold, header.eviction_threshold, header.coefficient};
    }
    return header;
  }

  size_t item_size(BlockReader& reader, BlockType type) const {
    if (type == BlockType::kRows) return kRowPrefix + config_.width() * sizeof(float);
    if (type == BlockType::kWaiting) return sizeof(Item);
    if (type != BlockType::kRemoved) reader.refuse("a block is out of place");
    return sizeof(Key);
  }

  // The block's items that are this worker's and that no newer stream has spoken for, by key.
  std::vector<std::pair<Key, const char*>> wanted_items(Span<const char> payload,
                                                        size_t size) const {
    std::vector<std::pair<Key, const char*>> items;
    for (const char* item = payload.begin(); item != payload.end(); item += size) {
      Key key;
      std::memcpy(&key, item, sizeof(key));
      if (owner_of(key, shard_.workers) == shard_.rank) items.emplace_back(key, item);
    }
    std::sort(items.begin(), items.end());
    const auto same_key = [](auto& a, auto& b) { return a.first == b.first; };
    items.erase(std::unique(items.begin(), items.end(), same_key), items.end());
    std::vector<Key> keys;
    for (const auto& item : items) keys.push_back(item.first);
    std::vector<EntryId> ids(keys.size());
    contents_->index.find(keys, ids.data());
    size_t kept = 0;
    for (size_t k = 0; k < ids.size(); ++k) {
      if (ids[k] == kAbsent) items[kept++] = items[k];
    }
    items.resize(kept);
    return items;
  }

  void read_items(BlockReader& reader, BlockType type) {
    const size_t size = item_size(reader, type), row_bytes = config_.dim * sizeof(float);
    if (reader.payload().size % size != 0) reader.refuse("a block holds part of an item");
    const auto items = wanted_items(reader.payload(), size);
    std::vector<Key> keys;
    for (const auto& item : items) keys.push_back(item.first);
    HashIndex& index = contents_->index;
    HashIndex::Insertion insertion = index.prepare(std::move(keys), pool_);
    index.insert(insertion, 0, pool_);
    std::vector<Move> moves;
    for (uint32_t k = 0; k < items.size(); ++k) {
      Item item{0, 0, kRemovedMark};
      std::memcpy(&item, items[k].second, type == BlockType::kRows ? kRowPrefix : size);
      Entry& entry = index[insertion.ids[k]];
      entry.seen = item.seen;
      entry.place.at = item.count;
      if (type == BlockType::kRows)
        moves.push_back(Move{item.key, k, insertion.ids[k], entry.place});
    }
    const Tiers::Edit edit = [&](const Move& move, float* row, float* state) {
      const char* record = items[move.item].second + kRowPrefix;
      const size_t state_bytes = size - kRowPrefix - row_bytes;
      std::memcpy(row, record, row_bytes);
      if (state_bytes != 0) std::memcpy(state, record + row_bytes, state_bytes);
    };
    Tiers& tiers = contents_->tiers;
    Tiers::Transfer transfer = tiers.stage(std::move(moves), Tiers::Intent::kRewrite, {}, edit);
    tiers.commit(transfer, edit);
  }

  const Config& config_;
  WorkerShard shard_;
  ThreadPool& pool_;
  std::unique_ptr<Contents> contents_;
  bool newest_ = true;
};

}  // namespace

uint32_t write_checkpoint(const Config& config, const Contents& contents, Span<const float> device,
                          bool changes_only, Sink& sink) {
  const HashIndex& index = contents.index;
  const Header header{uint32_t(config.dim),
                      config.key_bits,
                      uint32_t(config.optimizer.kind),
                      changes_only,
                      contents.step,
                      contents.clock.latest(),
                      contents.policy.access_threshold,
                      contents.policy.eviction_threshold,
                      contents.policy.coefficient,
                      contents.initializer->seed()};
  BlockWriter writer(sink);
  writer.write(BlockType::kHeader, &header, sizeof(header));
  if (!changes_only) write_array(writer, BlockType::kPool, contents.initializer->pool());

  const size_t prefix = kRowPrefix / sizeof(float), stride = prefix + config.width();
  in_runs(
      index, kLargestBlock / sizeof(float) / stride,
      [&](Place place) { return place.has_row() && (place.changed || !changes_only); },
      [&](const std::vector<EntryId>& ids) {
        Scratch<float> block(ids.size() * stride);
        std::vector<Place> places(ids.size());
        std::vector<float*> records(ids.size());
        for (size_t k = 0; k < ids.size(); ++k) {
          const Item item{index[ids[k]].key, index[ids[k]].seen, 0};
          std::memcpy(&block[k * stride], &item, kRowPrefix);
          places[k] = index[ids[k]].place;
          records[k] = &block[k * stride + prefix];
        }
        contents.tiers.read(places, records, config.width(), device);
        writer.write(BlockType::kRows, block.data(), block.size() * sizeof(float));
      });
  in_runs(
      index, kLargestBlock / sizeof(Item),
      [&](Place place) { return place.tier == Tier::kWaiting && (place.changed || !changes_only); },
      [&](const std::vector<EntryId>& ids) {
        std::vector<Item> items;
        for (EntryId id : ids) {
          items.push_back({index[id].key, index[id].seen, index[id].place.at});
        }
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
                                          WorkerShard shard, ThreadPool& pool) {
  Loader loader(config, shard, pool);
  for (const Source& source : newest_first) loader.read(source);
  return loader.finish();
}

void verify_checkpoint(const Source& source) {
  each_stream(source, [](BlockReader& reader) {
    while (reader.next() != BlockType::kEnd) continue;
  });
}

}  // namespace pentad
