// The calls that manage a table. Those of a step are in table_step.cc.
#include "core/table.h"

namespace pentad {

Table::Table(Config config, Initializer initializer, ThreadPool& pool)
    : config_(std::move(config)),
      pool_(pool),
      pending_(config_.dim),
      contents_(std::make_unique<Contents>(config_, pool)) {
  contents_->initializer = std::make_shared<Initializer>(std::move(initializer));
}

void Table::write(const std::function<void()>& call) {
  WriteLock lock(*this);
  const auto attempt = [&] {
    contents_->tiers.compact();
    call();
  };
  try {
    attempt();
  } catch (const Error&) {
    if (!contents_->tiers.recover_from_full_disk()) throw;
    attempt();
  }
}

void Table::assign(Span<const Key> given, const float* rows, DeviceRecords current) {
  Scratch<int32_t> inverse(given.size);
  const std::vector<Key> keys = distinct(given, inverse.data(), pool_);
  Scratch<const float*> sources(keys.size());
  const size_t dim = config_.dim;
  for (size_t i = 0; i < given.size; ++i) sources[inverse[i]] = rows + i * dim;
  write([&] { assign_locked(keys, sources.data(), current); });
}

void Table::assign_locked(Span<const Key> keys, const float* const* rows, DeviceRecords current) {
  Contents& contents = *contents_;
  const size_t dim = config_.dim;
  const Located located = locate(keys);
  std::vector<Move> moves;
  std::vector<Key> new_keys;
  for (uint32_t i = 0; i < keys.size; ++i) {
    moves.push_back(Move{keys[i], i, located.ids[i], located.places[i]});
    if (located.ids[i] == kAbsent) new_keys.push_back(keys[i]);
  }
  HashIndex::Insertion insertion = contents.index.prepare(std::move(new_keys), pool_);
  const bool logs = log_.prepare(keys.size, contents.index);
  const Tiers::Edit edit = [&](const Move& move, float* row, float* state) {
    copy_floats(row, rows[move.item], dim);
    if (move.is_new()) config_.optimizer.reset(state, dim);
  };
  Tiers::Transfer transfer =
      contents.tiers.stage(std::move(moves), Tiers::Intent::kRewrite, current, edit);

  contents.index.insert(insertion, kNoTime, pool_);
  size_t next = 0;
  for (Move& move : transfer.moves) {
    if (move.id == kAbsent) move.id = insertion.ids[next++];
    Entry& entry = contents.index[move.id];
    if (move.is_new()) entry.seen = contents.now();
    entry.place.changed = true;
    if (logs) log_.note(entry);
  }
  contents.tiers.commit(transfer, edit);
}

std::vector<Key> Table::drop(const std::vector<EntryId>& ids) {
  Contents& contents = *contents_;
  std::vector<Key> lost_rows;
  const size_t on_disk = contents.tiers.disk_size();
  size_t saved = 0;
  for (EntryId id : ids) {
    const Entry& entry = contents.index[id];
    if (entry.place.has_row()) lost_rows.push_back(entry.key);
    saved += entry.place.saved;
  }
  reserve_more(contents.removed, saved);
  const bool logs = log_.prepare(lost_rows.size(), contents.index);
  pending_.forget(lost_rows);
  for (EntryId id : ids) {
    Entry& entry = contents.index[id];
    if (logs && entry.place.has_row()) log_.note(entry);
    if (entry.place.saved) contents.removed.push_back(entry.key);
    contents.tiers.release(entry.place);
    contents.index.erase(id);
  }
  contents.tiers.removed_from_disk(on_disk - contents.tiers.disk_size());
  return lost_rows;
}

std::vector<Key> Table::remove(Span<const Key> keys) {
  WriteLock lock(*this);
  std::vector<EntryId> ids(keys.size);
  contents_->index.find(keys, ids.data());
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  if (!ids.empty() && ids.back() == kAbsent) ids.pop_back();
  return drop(ids);
}

std::vector<Key> Table::evict() {
  WriteLock lock(*this);
  const Contents& contents = *contents_;
  const int64_t threshold = contents.policy.eviction_threshold, clock = contents.now();
  if (threshold < 0) return {};
  std::vector<EntryId> ids;
  for (EntryId id = 0; id < contents.index.end(); ++id) {
    const Entry& entry = contents.index[id];
    if (entry.place.tier == Tier::kUnused || entry.seen > clock) continue;
    const uint64_t idle = uint64_t(clock) - uint64_t(entry.seen);
    if (idle >= uint64_t(threshold) && !(config_.flags(entry.key) & kPadding)) ids.push_back(id);
  }
  return drop(ids);
}

void Table::items(const DeviceReader& device,
                  const std::function<std::pair<Key*, float*>(size_t)>& allocate) const {
  std::shared_lock lock(readers_);
  const HashIndex& index = contents_->index;
  std::vector<std::pair<Key, Place>> held;
  held.reserve(contents_->tiers.size());
  for (EntryId id = 0; id < index.end(); ++id) {
    if (index[id].place.has_row()) held.emplace_back(index[id].key, index[id].place);
  }
  std::sort(held.begin(), held.end(), [](auto& a, auto& b) { return a.first < b.first; });
  const auto [keys, rows] = allocate(held.size());
  std::vector<Place> places(held.size());
  std::vector<float*> out(held.size());
  for (size_t i = 0; i < held.size(); ++i) {
    keys[i] = held[i].first;
    places[i] = held[i].second;
    out[i] = rows + i * config_.dim;
  }
  contents_->tiers.read(places, out, config_.dim, device);
}

Records Table::records_of(const std::vector<EntryId>& ids, const DeviceReader& device) const {
  Records records;
  records.rows.resize(ids.size() * config_.dim);
  std::vector<Place> places;
  std::vector<float*> out;
  for (EntryId id : ids) {
    const Entry& entry = contents_->index[id];
    out.push_back(&records.rows[places.size() * config_.dim]);
    places.push_back(entry.place);
    records.keys.push_back(entry.key);
    records.counts.push_back(entry.place.count());
    records.seen.push_back(entry.seen);
  }
  contents_->tiers.read(places, out, config_.dim, device);
  return records;
}

// An entry keeps its number until a load, so a cursor is such a number and the count of loads.
Records Table::scan(uint64_t& cursor, size_t most, const DeviceReader& device) const {
  std::shared_lock lock(readers_);
  if (cursor != 0 && cursor >> 32 != loads_) {
    throw Error(Fault::kMisuse, "the table was loaded during this scan. Start the scan again");
  }
  const HashIndex& index = contents_->index;
  std::vector<EntryId> ids;
  EntryId id = cursor;
  for (; id < index.end() && ids.size() < most; ++id) {
    if (index[id].place.has_row()) ids.push_back(id);
  }
  Records records = records_of(ids, device);
  cursor = uint64_t{loads_} << 32 | id;
  return records;
}

std::shared_ptr<ChangeLog::Reader> Table::follow() {
  WriteLock lock(*this);
  return log_.follow(contents_->index);
}

Changes Table::changes(ChangeLog::Reader& reader, const DeviceReader& device) {
  WriteLock lock(*this);
  const ChangeLog::Reader taken = log_.take(reader, contents_->index);
  reader.everything = true;  // What is left to send if the rest fails.
  const Located located = locate(taken.keys);
  Changes changes{taken.everything, {}, {}};
  std::vector<EntryId> ids;
  for (size_t i = 0; i < taken.keys.size(); ++i) {
    if (located.places[i].has_row()) {
      ids.push_back(located.ids[i]);
    } else {
      changes.removed.push_back(taken.keys[i]);
    }
  }
  changes.changed = records_of(ids, device);
  reader.everything = false;
  return changes;
}

Stats Table::stats() const {
  std::shared_lock lock(readers_);
  const Contents& contents = *contents_;
  const Tiers& tiers = contents.tiers;
  Stats stats;
  stats.rows = tiers.size();
  stats.device_rows = tiers.device.size();
  stats.memory_rows = tiers.memory.size();
  stats.disk_rows = tiers.disk_size();
  stats.waiting_ids = contents.index.size() - tiers.size();
  stats.step = contents.step;
  stats.clock = contents.now();
  stats.access_threshold = contents.policy.access_threshold;
  stats.eviction_threshold = contents.policy.eviction_threshold;
  stats.faae_coefficient = contents.policy.coefficient;
  stats.memory_bytes = contents.index.bytes() + tiers.memory_bytes();
  stats.disk_bytes = tiers.disk_bytes();
  stats.hits = hits_;
  stats.misses = misses_;
  stats.rows_to_device = tiers.rows_to_device;
  stats.rows_from_device = tiers.rows_from_device;
  stats.pending_gradients = pending_.size();
  stats.last_save = contents.last_save;
  return stats;
}

std::shared_ptr<const Initializer> Table::initializer() const {
  std::shared_lock lock(readers_);
  return contents_->initializer;
}

void Table::set_initializer(Initializer initializer) {
  auto shared = std::make_shared<const Initializer>(std::move(initializer));
  WriteLock lock(*this);
  const Initializer& old = *contents_->initializer;
  if (old.seed() == shared->seed() && old.pool() == shared->pool()) return;
  contents_->initializer = std::move(shared);
  contents_->last_save = 0;  // Only a full save holds the initializer.
  log_.note_everything();
}

void Table::set_policy(Policy policy) {
  WriteLock lock(*this);
  given_ = given_.with(policy);
  contents_->policy = contents_->policy.with(policy);
}

void Table::device_slots(Span<const Key> keys, int32_t* slots) const {
  std::shared_lock lock(readers_);
  const Located located = locate(keys);
  for (size_t i = 0; i < keys.size; ++i) {
    slots[i] = located.places[i].tier == Tier::kDevice ? int32_t(located.places[i].at) : -1;
  }
}

Inbound Table::inbound() const {
  std::shared_lock lock(readers_);
  return contents_->tiers.inbound;
}

void Table::confirm_inbound() {
  WriteLock lock(*this);
  contents_->tiers.inbound = Inbound{};
}

uint32_t Table::save(Sink& sink, const DeviceReader& device, uint64_t since, uint64_t name) {
  std::lock_guard turn(writer_);
  Contents& contents = *contents_;
  if (since != 0 && since != contents.last_save) {
    throw Error(Fault::kMisuse, "the table was saved or loaded by another thread during this save");
  }
  const uint32_t checksum = write_checkpoint(config_, contents, device, since != 0, sink);
  if (name != 0) {
    std::lock_guard lock(readers_);
    ++writes_;
    mark_saved(contents, name);
  }
  return checksum;
}

void Table::skip_save(uint64_t name) {
  WriteLock lock(*this);
  mark_saved(*contents_, name);
}

void Table::begin_load(const std::vector<Source>& newest_first, LoadOptions options,
                       uint64_t name) {
  std::unique_ptr<Contents> loaded = read_checkpoint(config_, newest_first, options, pool_);
  if (name != 0) mark_saved(*loaded, name);
  std::lock_guard turn(writer_);
  loaded_.swap(loaded);
}

void Table::finish_load(bool accept) {
  std::unique_ptr<Contents> spare;  // Freed after the lock is released.
  WriteLock lock(*this);
  spare.swap(loaded_);
  if (!accept || !spare) return;
  contents_.swap(spare);
  contents_->policy = contents_->policy.with(given_);
  pending_.forget_all();
  log_.note_everything();
  ++loads_;
}

}  // namespace pentad
