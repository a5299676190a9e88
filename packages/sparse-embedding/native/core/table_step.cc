// The calls of a training or serving step.
#include "core/table.h"

namespace pentad {
namespace {

constexpr size_t kKeyGrain = 2048;
constexpr size_t kMostRecentKeys = size_t{1} << 18;  // Each holds 20 bytes until the update.

uint64_t count_after(Place place, int32_t occurrences, int64_t coefficient) {
  return place.count() + uint64_t(occurrences) * uint64_t(coefficient);
}

// Copies those rows of [begin, end) that are in memory.
PENTAD_VECTORIZED void copy_rows(RowFormat format, const Tiers& tiers, const Place* places,
                                 size_t begin, size_t end, float* rows) {
  const size_t dim = format.dim, words = format.words();
  for (size_t i = begin; i < end; ++i) {
    if (i + kLookahead < end && places[i + kLookahead].tier == Tier::kMemory) {
      prefetch_row(tiers.row(places[i + kLookahead].at), words);
    }
    if (places[i].tier != Tier::kMemory) continue;
    const float* from = tiers.row(places[i].at);
    float* to = rows + i * dim;
    if (format.packed()) {
      format.unpack(from, to);
    } else {
      for_lanes(dim, [=](size_t j) { to[j] = from[j]; });
    }
  }
}

}  // namespace

// Completes a Found, once the rows that are on disk or missing have been written to it.
class Table::Output {
 public:
  Output(const Table& table, Span<const Key> keys, Found found)
      : table_(table),
        keys_(keys),
        found_(found),
        in_place_(found.layout != nullptr && !table.config_.format().packed()),
        addresses_(in_place_ ? keys.size : 0) {}

  void write(const Place* places, size_t begin, size_t end) const {
    const Config& config = table_.config_;
    const Tiers& tiers = table_.contents_->tiers;
    if (!in_place_) copy_rows(config.format(), tiers, places, begin, end, found_.rows);
    for (size_t i = begin; i < end; ++i) {
      const Place place = places[i];
      found_.flags[i] = config.flags(keys_[i]) | (place.has_row() ? kHasRow : 0);
      if (found_.slots) found_.slots[i] = place.tier == Tier::kDevice ? int32_t(place.at) : -1;
      if (!in_place_) continue;
      addresses_[i] =
          place.tier == Tier::kMemory ? tiers.row(place.at) : found_.rows + i * config.dim;
    }
  }

  void finish() const {
    if (in_place_) {
      expand(*found_.layout, addresses_.data(), found_.result, table_.pool_);
    } else if (found_.layout != nullptr) {
      expand(*found_.layout, found_.rows, found_.result, table_.pool_);
    }
  }

 private:
  const Table& table_;
  Span<const Key> keys_;
  Found found_;
  bool in_place_;  // Rows in memory are read where they lie.
  Scratch<const float*> addresses_;
};

// What a training lookup has to do for the ids that are not in the top tier.
struct Table::Survey {
  std::vector<Move> moves;
  std::vector<uint32_t> unknown, waiting;  // Positions in the batch; they overlap.
  size_t new_rows = 0;
};

Table::Located Table::locate(Span<const Key> keys) const {
  const HashIndex& index = contents_->index;
  Located located{Scratch<EntryId>(keys.size), Scratch<Place>(keys.size)};
  pool_.split(keys.size, kKeyGrain, [&](size_t begin, size_t end) {
    index.find({keys.data + begin, end - begin}, &located.ids[begin]);
    for (size_t i = begin; i < end; ++i) {
      located.places[i] = located.ids[i] == kAbsent ? Place{} : index[located.ids[i]].place;
    }
  });
  return located;
}

Table::Located Table::locate_for_update(Span<const Key> keys) {
  Recent recent = std::exchange(recent_, Recent{});
  const Place* places = recent.located.places.data();
  // Compaction may have moved a row on disk since.
  const bool holds =
      recent.write + 1 == writes_ &&
      std::equal(keys.begin(), keys.end(), recent.keys.begin(), recent.keys.end()) &&
      std::none_of(places, places + keys.size, [](Place at) { return at.tier == Tier::kDisk; });
  return holds ? std::move(recent.located) : locate(keys);
}

// Writes the rows of those `items` that are on disk or have no row.
void Table::read_without_memory(Span<const Key> keys, const Located& located,
                                Span<const uint32_t> items, Found found) const {
  std::vector<Place> on_disk;
  std::vector<float*> out;
  for (uint32_t i : items) {
    if (located.places[i].tier != Tier::kDisk) continue;
    on_disk.push_back(located.places[i]);
    out.push_back(found.rows + i * config_.dim);
  }
  contents_->tiers.read(on_disk, out, config_.dim, {});
  pool_.split(items.size, row_grain(config_.dim), [&](size_t begin, size_t end) {
    for (size_t k = begin; k < end; ++k) {
      const size_t i = items[k];
      if (located.places[i].has_row()) continue;
      contents_->initializer->fill(keys[i], found.rows + i * config_.dim);
    }
  });
}

void Table::read(Span<const Key> keys, Found found) const {
  std::shared_lock lock(readers_);
  const Located located = locate(keys);
  std::vector<uint32_t> elsewhere;
  for (size_t i = 0; i < keys.size; ++i) {
    if (located.places[i].tier != Tier::kMemory) elsewhere.push_back(i);
  }
  read_without_memory(keys, located, elsewhere, found);
  const Output output(*this, keys, found);
  pool_.split(keys.size, row_grain(config_.dim),
              [&](size_t begin, size_t end) { output.write(located.places.data(), begin, end); });
  output.finish();
}

Table::Survey Table::survey(const Batch& batch, const Located& located) {
  Tiers& tiers = contents_->tiers;
  const Policy policy = contents_->policy.with(batch.policy);
  const Tier top = tiers.top();
  const Slots& top_slots = top == Tier::kDevice ? tiers.device : tiers.memory;
  tiers.device.begin_call();
  tiers.memory.begin_call();
  Survey result;
  result.moves.reserve(std::count_if(located.places.data(), located.places.data() + batch.keys.size,
                                     [=](Place place) { return place.tier != top; }));
  for (uint32_t i = 0; i < batch.keys.size; ++i) {
    const Place place = located.places[i];
    const Place ahead = located.places[std::min(i + 2 * kLookahead, batch.keys.size - 1)];
    if (ahead.tier == top) top_slots.prefetch(ahead.at);
    if (place.tier == Tier::kDevice) tiers.device.touch(place.at);
    if (place.tier == Tier::kMemory) tiers.memory.touch(place.at);
    if (place.tier == top) continue;
    if (place.tier == Tier::kUnused) result.unknown.push_back(i);
    if (!place.has_row()) {
      const int64_t count = count_after(place, batch.counts[i], policy.coefficient);
      if (count < policy.access_threshold) {
        result.waiting.push_back(i);
        continue;
      }
      ++result.new_rows;
    }
    result.moves.push_back(Move{batch.keys[i], i, located.ids[i], place});
  }
  return result;
}

void Table::check_room(const Batch& batch) {
  WriteLock lock(*this);
  contents_->tiers.check_room(survey(batch, locate(batch.keys)).new_rows);
}

std::vector<uint32_t> Table::make_way(const Batch& batch) {
  WriteLock lock(*this);
  Slots& device = contents_->tiers.device;
  const size_t arriving = survey(batch, locate(batch.keys)).moves.size();
  return device.coldest(arriving - std::min(arriving, device.room()));
}

Clock::Screened Table::screen(Span<const int64_t> times) const {
  std::shared_lock lock(readers_);
  return contents_->clock.screen(times);
}

void Table::train(const Batch& batch, DeviceRecords leaving, Found found) {
  write([&] { train_locked(batch, leaving, found); });
}

void Table::train_locked(const Batch& batch, DeviceRecords leaving, Found found) {
  Contents& contents = *contents_;
  HashIndex& index = contents.index;
  Tiers& tiers = contents.tiers;
  const size_t dim = config_.dim;

  Located located = locate(batch.keys);
  Survey work = survey(batch, located);
  const size_t misses = work.moves.size(), hits = batch.keys.size - misses - work.waiting.size();
  std::vector<Key> new_keys(work.unknown.size());
  for (size_t k = 0; k < new_keys.size(); ++k) new_keys[k] = batch.keys[work.unknown[k]];
  HashIndex::Insertion insertion = index.prepare(std::move(new_keys), pool_);
  read_without_memory(batch.keys, located, work.waiting, found);
  const Output output(*this, batch.keys, found);
  std::vector<Key> recent_keys;
  if (batch.keys.size <= kMostRecentKeys) recent_keys.assign(batch.keys.begin(), batch.keys.end());
  const bool logs = log_.prepare(work.new_rows, index);
  const Tiers::Edit edit = [&](const Move& move, float* row, float* state) {
    if (move.is_new()) {
      contents.initializer->fill(move.key, row);
      config_.optimizer.reset(state, dim);
    }
    const bool ends_on_disk = move.to != Tier::kMemory && move.to != Tier::kDevice;
    if (ends_on_disk) copy_floats(found.rows + move.item * dim, row, dim);
  };
  const std::function<void()> insert = [&] { index.insert(insertion, kNoTime, pool_); };
  Tiers::Transfer transfer = tiers.stage(std::move(work.moves), Tiers::Intent::kUse, leaving, edit);

  // Nothing fails from here on.
  contents.policy = contents.policy.with(batch.policy);
  given_ = given_.with(batch.policy);
  const Clock::Bounds bounds = contents.clock.advance(batch.latest_time, contents.step, index);
  tiers.fault_in(transfer, insert);
  for (size_t k = 0; k < work.unknown.size(); ++k) located.ids[work.unknown[k]] = insertion.ids[k];
  for (size_t k = 0; k < transfer.requested; ++k) {
    Move& move = transfer.moves[k];
    move.id = located.ids[move.item];
    if (logs && move.is_new()) log_.note(index[move.id]);
  }
  tiers.commit(transfer, edit);
  pool_.split(batch.keys.size, row_grain(dim), [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      if (i + 2 * kLookahead < end) {
        __builtin_prefetch(&index[located.ids[i + 2 * kLookahead]].seen);
      }
      Entry& entry = index[located.ids[i]];
      Place place = entry.place;
      const int64_t time = batch.times.empty() ? bounds.high : batch.times[i];
      entry.seen = std::max(entry.seen, std::clamp(time, bounds.low, bounds.high));
      place.changed = true;
      place.set_count(count_after(place, batch.counts[i], contents.policy.coefficient));
      located.places[i] = entry.place = place;
    }
    output.write(located.places.data(), begin, end);
  });
  output.finish();
  if (!recent_keys.empty()) recent_ = Recent{std::move(recent_keys), std::move(located), writes_};
  hits_ += hits;
  misses_ += misses;
}

void Table::update(Span<const Key> keys, const float* gradients, Span<const Key> on_device,
                   float learning_rate, float scale) {
  write([&] { update_locked(keys, gradients, on_device, learning_rate, scale); });
}

void Table::step_rows(Span<const Target> targets, const Key* keys, StepSize size) const {
  config_.optimizer.update(targets, config_.dim, size);
  const RowFormat format = config_.format();
  const Initializer& random = *contents_->initializer;
  uint32_t noise[kLargestDim];
  for (size_t k = 0; format.packed() && k < targets.size; ++k) {
    random.fill_noise(random.rounding_hash(keys[k], size.steps), noise);
    format.round_stochastically(targets[k].row, noise);
  }
}

void Table::step_packed(Span<const Target> targets, const Key* keys, StepSize size) const {
  constexpr size_t kMostRows = 128;
  const RowFormat format = config_.format();
  const size_t run = std::min(kMostRows, kLargestDim / format.dim);
  float rows[kLargestDim];
  Target unpacked[kMostRows];
  for (size_t first = 0; first < targets.size; first += run) {
    const size_t count = std::min(run, targets.size - first);
    for (size_t k = 0, i = first; k < count; ++k, ++i) {
      if (i + kLookahead < targets.size) prefetch_row(targets[i + kLookahead].row, format.words());
      unpacked[k] = {rows + k * format.dim, targets[i].state, targets[i].gradient};
      format.unpack(targets[i].row, unpacked[k].row);
    }
    step_rows({unpacked, count}, keys + first, size);
    for (size_t k = 0; k < count; ++k) format.pack(unpacked[k].row, targets[first + k].row);
  }
}

void Table::update_locked(Span<const Key> keys, const float* gradients, Span<const Key> on_device,
                          float learning_rate, float scale) {
  Contents& contents = *contents_;
  Tiers& tiers = contents.tiers;
  const size_t dim = config_.dim;
  const StepSize size{learning_rate, scale, contents.step + 1};

  const Located located = locate_for_update(keys), updated_there = locate(on_device);
  std::vector<Move> moves;
  for (uint32_t i = 0; i < keys.size && tiers.disk_size() != 0; ++i) {
    if (located.places[i].tier != Tier::kDisk || (config_.flags(keys[i]) & kFrozen)) continue;
    moves.push_back(Move{keys[i], i, located.ids[i], located.places[i]});
  }
  const Tiers::Edit edit = [&](const Move& move, float* row, float* state) {
    const Target target{row, state, gradients + move.item * dim};
    step_rows({&target, 1}, &move.key, size);
  };
  const bool logs = log_.prepare(keys.size + on_device.size, contents.index);
  Tiers::Transfer transfer = tiers.stage(std::move(moves), Tiers::Intent::kRewrite, {}, edit);

  // Nothing fails from here on.
  tiers.commit(transfer, edit);
  const auto mark = [&](const Located& rows, size_t i) {
    if (rows.places[i].has_row() && !rows.places[i].changed) {
      contents.index[rows.ids[i]].place.changed = true;
    }
  };
  constexpr size_t kBlock = 1024;
  pool_.split(keys.size, std::min(kBlock, row_grain(dim)), [&](size_t begin, size_t end) {
    Target targets[kBlock];
    Key stepped[kBlock];
    size_t count = 0;
    for (size_t i = begin; i < end; ++i) {
      const Place place = located.places[i];
      mark(located, i);
      if (place.tier != Tier::kMemory || (config_.flags(keys[i]) & kFrozen)) continue;
      stepped[count] = keys[i];
      targets[count++] = Target{tiers.row(place.at), tiers.state(place.at), gradients + i * dim};
    }
    if (config_.format().packed()) {
      step_packed({targets, count}, stepped, size);
    } else {
      step_rows({targets, count}, stepped, size);
    }
  });
  for (size_t i = 0; i < on_device.size; ++i) mark(updated_there, i);
  for (const Located* rows : {&located, &updated_there}) {
    for (size_t i = 0; logs && i < rows->ids.size(); ++i) {
      if (rows->places[i].has_row()) log_.note(contents.index[rows->ids[i]]);
    }
  }
  ++contents.step;
}

}  // namespace pentad
