#include "core/tiers.h"

#include <unordered_map>

namespace pentad {
namespace {

// The destination of a row that is in use and has no room to rise. On disk, it is only read.
constexpr Tier kStays = Tier::kWaiting;

bool is_staged(const Move& move) {
  if (move.to == kStays) return move.from.tier == Tier::kDisk;
  return move.to != Tier::kMemory || !move.is_new();
}

}  // namespace

DeviceReader reader_of(Span<const float> device, size_t width) {
  return [=](Span<const int32_t> slots, float* records) {
    for (size_t k = 0; k < slots.size; ++k) {
      if ((slots[k] + size_t{1}) * width > device.size) {
        throw Error(Fault::kInvalid, "a device record is missing");
      }
      copy_floats(records + k * width, &device[slots[k] * width], width);
    }
  };
}

Tiers::Tiers(const Config& config, HashIndex& index, ThreadPool& pool)
    : device(config.device_rows, config.device_rows != 0),
      memory(config.memory_rows, config.disk_rows != 0),
      config_(config),
      index_(index),
      pool_(pool),
      format_(config.format()),
      state_width_(config.state_width()),
      row_stride_(config.fused ? config.stored_width() : format_.words()) {
  if (config.disk_rows != 0) disk_.emplace(config.folders, config.stored_width());
}

void Tiers::check_room(size_t new_rows) const {
  if (size() + new_rows <= config_.capacity()) return;
  throw Error(Fault::kExhausted,
              "the table is full: it holds " + std::to_string(size()) + " of " +
                  std::to_string(config_.capacity()) + " rows, and " + std::to_string(new_rows) +
                  " more are needed. Evict or remove ids, or raise a vocabulary size");
}

Move Tiers::push_down(EntryId id) const {
  if (id == kAbsent) throw Error(Fault::kInvalid, "a device slot to empty holds no row");
  return Move{index_[id].key, 0, id, index_[id].place};
}

// Fills the tiers from the top. A row goes down only when the tier above is full, so no tier
// outgrows its size while the total is within the capacity.
void Tiers::route(std::vector<Move>& moves, Intent intent, DeviceRecords leaving) {
  const bool use = intent == Intent::kUse;
  size_t device_room = device.room() + (use ? leaving.slots.size : 0), memory_room = memory.room();
  for (Move& move : moves) {
    if (!use && !move.is_new()) {
      move.to = move.from.tier;
    } else if (device_room != 0) {
      move.to = Tier::kDevice;
      --device_room;
      memory_room += move.from.tier == Tier::kMemory;
    } else if (move.from.tier == Tier::kMemory) {
      move.to = Tier::kMemory;
    }
  }
  if (use) {
    if (device_room > device.room()) throw Error(Fault::kInvalid, "too many device slots to empty");
    for (int32_t slot : leaving.slots) moves.push_back(push_down(device.owner(slot)));
  }
  const size_t wanted = std::count_if(moves.begin(), moves.end(),
                                      [](const Move& move) { return move.to == Tier::kUnused; });
  std::vector<uint32_t> cold;
  if (use && wanted > memory_room) cold = memory.coldest(wanted - memory_room);
  memory_room += cold.size();
  for (Move& move : moves) {
    if (move.to != Tier::kUnused) continue;
    move.to = memory_room != 0 ? Tier::kMemory : Tier::kDisk;
    memory_room -= move.to == Tier::kMemory;
  }
  reserve_more(moves, cold.size());
  for (size_t k = 0; k < cold.size(); ++k) {
    if (k + kLookahead < cold.size()) {
      __builtin_prefetch(&index_[memory.owner(cold[k + kLookahead])].place);
    }
    moves.push_back(push_down(memory.owner(cold[k])));
    moves.back().to = Tier::kDisk;
  }
}

// Makes room for the rows in their new tiers, and for their staged copies.
void Tiers::reserve(Transfer& transfer, Intent intent) {
  std::vector<Move>& moves = transfer.moves;
  if (intent == Intent::kUse) {
    for (Move& move : moves) {
      if (move.to == move.from.tier) move.to = kStays;
    }
  }
  size_t to_device = 0, to_memory = 0, to_disk = 0, copies = 0;
  for (const Move& move : moves) {
    to_device += move.to == Tier::kDevice;
    to_memory += move.to == Tier::kMemory;
    to_disk += move.to == Tier::kDisk;
    copies += move.to != Tier::kDisk && is_staged(move);
  }
  const size_t width = config_.width();
  const size_t slots = std::min(memory.size() + to_memory, memory.capacity());
  transfer.memory_slots = slots;
  memory.reserve(slots);
  rows_.reserve(slots * row_stride_);
  if (!config_.fused) states_.reserve(slots * state_width_);
  device.reserve(std::min(device.size() + to_device, device.capacity()));
  reserve_more(inbound.slots, to_device);
  reserve_more(inbound.records, to_device * width);

  transfer.to_disk = Scratch<float>(to_disk * (Disk::kKeyFloats + width));
  transfer.to_slots = Scratch<float>(copies * width);
  float *disk_record = transfer.to_disk.data(), *slot_record = transfer.to_slots.data();
  for (Move& move : moves) {
    if (move.to == Tier::kDisk) {
      move.record = disk_record + Disk::kKeyFloats;
      disk_record += Disk::kKeyFloats + width;
    } else if (is_staged(move)) {
      move.record = slot_record;
      slot_record += width;
    }
  }
}

void Tiers::copy_out(uint64_t slot, float* record, size_t floats) const {
  format_.unpack(row(slot), record);
  copy_floats(record + config_.dim, state(slot), floats - config_.dim);
}

void Tiers::read_disk(Span<const Disk::Read> reads, size_t floats) const {
  if (reads.empty()) return;
  const size_t state_floats = floats - config_.dim;
  disk_->read(reads, format_.words() + state_floats, pool_);
  pool_.split(format_.packed() ? reads.size : 0, row_grain(floats), [&](size_t begin, size_t end) {
    for (size_t k = begin; k < end; ++k) format_.unpack_record(reads[k].values, state_floats);
  });
}

// Packs the staged copies that are bound for the disk where they lie, and appends them.
void Tiers::write_disk(Transfer& transfer) {
  size_t count = 0;
  for (const Move& move : transfer.moves) {
    if (move.to != Tier::kDisk) continue;
    float* stored = &transfer.to_disk[count++ * disk_->stride()];
    std::memcpy(stored, &move.key, sizeof(Key));
    format_.pack_record(move.record, state_width_, stored + Disk::kKeyFloats);
  }
  Scratch<Disk::Address> addresses(count);
  disk_->append(transfer.to_disk.data(), count, addresses.data());
  size_t next = 0;
  for (Move& move : transfer.moves) {
    if (move.to == Tier::kDisk) move.at = addresses[next++];
  }
}

// Fills the staged copies.
void Tiers::load(Transfer& transfer, DeviceRecords given, const Edit& edit) {
  const std::vector<Move>& moves = transfer.moves;
  const size_t width = config_.width();
  std::unordered_map<uint64_t, const float*> on_device(given.slots.size);
  for (size_t k = 0; k < given.slots.size; ++k)
    on_device[given.slots[k]] = given.records + k * width;
  if (disk_) {
    std::vector<Disk::Read> reads;
    for (const Move& move : moves) {
      if (move.from.tier == Tier::kDisk) reads.push_back({move.from.at, move.record});
    }
    read_disk(reads, width);
  }
  pool_.split(moves.size(), row_grain(4 * width), [&](size_t begin, size_t end) {
    for (size_t k = begin; k < end; ++k) {
      const Move& move = moves[k];
      if (move.record == nullptr) continue;
      if (k + kLookahead < end && moves[k + kLookahead].from.tier == Tier::kMemory) {
        prefetch_row(row(moves[k + kLookahead].from.at), row_stride_);
      }
      if (move.from.tier == Tier::kMemory) {
        copy_out(move.from.at, move.record, width);
      } else if (move.from.tier == Tier::kDevice) {
        const auto found = on_device.find(move.from.at);
        if (found == on_device.end()) throw Error(Fault::kInvalid, "a device record is missing");
        copy_floats(move.record, found->second, width);
      }
      if (k < transfer.requested) edit(move, move.record, move.record + config_.dim);
      if (move.to == Tier::kDevice) format_.round_to_nearest(move.record);
    }
  });
}

Tiers::Transfer Tiers::stage(std::vector<Move> moves, Intent intent, DeviceRecords given,
                             const Edit& edit) {
  check_room(std::count_if(moves.begin(), moves.end(), [](const Move& m) { return m.is_new(); }));
  const size_t requested = moves.size();
  Transfer transfer{std::move(moves), requested};
  route(transfer.moves, intent, given);
  reserve(transfer, intent);
  if (transfer.to_disk.size() + transfer.to_slots.size() != 0) load(transfer, given, edit);
  if (transfer.to_disk.size() != 0) write_disk(transfer);
  return transfer;
}

// Writes a row that has arrived in memory.
void Tiers::store(const Move& move, const Edit& edit) noexcept {
  if (move.record != nullptr) {
    format_.pack(move.record, row(move.at));
    copy_floats(state(move.at), move.record + config_.dim, state_width_);
  } else if (format_.packed()) {
    float made[kLargestDim];
    edit(move, made, state(move.at));
    format_.pack(made, row(move.at));
  } else {
    edit(move, row(move.at), state(move.at));
  }
}

void Tiers::fault_in(const Transfer& transfer, const std::function<void()>& serial) noexcept {
  constexpr size_t kPage = 4096 / sizeof(float), kHugePage = 512 * kPage;
  const size_t begin = memory.end() * row_stride_, end = transfer.memory_slots * row_stride_;
  if (end < begin + kHugePage) return serial();
  const size_t first = begin / kHugePage, count = (end - 1) / kHugePage + 1 - first;
  pool_.run(1 + count, [&](size_t task) {
    if (task == 0) return serial();
    const size_t page = (first + task - 1) * kHugePage;
    for (size_t i = std::max(begin, page); i < std::min(end, page + kHugePage); i += kPage) {
      rows_[i] = 0;
    }
  });
}

void Tiers::commit(Transfer& transfer, const Edit& edit) noexcept {
  std::vector<Move>& moves = transfer.moves;
  const size_t width = config_.width();
  for (const Move& move : moves) {
    if (move.to == kStays) continue;
    release(move.from);
    rows_from_device += move.from.tier == Tier::kDevice;
  }
  for (Move& move : moves) {
    if (move.to == Tier::kMemory) move.at = memory.take(move.id);
    if (move.to != Tier::kDevice) continue;
    move.at = device.take(move.id);
    inbound.slots.push_back(move.at);
    inbound.records.insert(inbound.records.end(), move.record, move.record + width);
    ++rows_to_device;
  }
  // New rows may fault in huge pages; a long run for each thread keeps them off the same page.
  const size_t grain = std::max(row_grain(width), moves.size() / (2 * pool_.threads()) + 1);
  pool_.split(moves.size(), grain, [&](size_t begin, size_t end) {
    for (size_t k = begin; k < end; ++k) {
      const Move& move = moves[k];
      if (k + kLookahead < end) {
        const Move& ahead = moves[k + kLookahead];
        __builtin_prefetch(&index_[ahead.id].place);
        if (ahead.to == Tier::kMemory) prefetch_row(row(ahead.at), row_stride_);
      }
      if (move.to != kStays) index_[move.id].place.move_to(move.to, move.at);
      if (move.to == Tier::kMemory) store(move, edit);
    }
  });
}

void Tiers::release(Place place) noexcept {
  if (place.tier == Tier::kDevice) device.release(place.at);
  if (place.tier == Tier::kMemory) memory.release(place.at);
  if (place.tier == Tier::kDisk) disk_->release(place.at);
}

Disk::Moved Tiers::follow_records() {
  return [this](Span<const Key> keys, Span<const Disk::Address> addresses) {
    constexpr size_t kBlock = 256;
    EntryId ids[kBlock];
    for (size_t first = 0; first < keys.size; first += kBlock) {
      const size_t count = std::min(kBlock, keys.size - first);
      index_.find({keys.data + first, count}, ids);
      for (size_t k = 0; k < count; ++k) index_[ids[k]].place.at = addresses[first + k];
    }
  };
}

void Tiers::compact() {
  if (disk_) disk_->compact(follow_records());
}

void Tiers::removed_from_disk(size_t rows) noexcept {
  removed_ += rows;
  if (rows == 0 || 4 * removed_ < disk_->size()) return;
  try {
    disk_->shrink(follow_records());
    removed_ = 0;
  } catch (const std::exception&) {
    // The rows are gone all the same, and the next removal tries again.
  }
}

bool Tiers::recover_from_full_disk() {
  return disk_ && disk_->was_full() && disk_->shrink(follow_records());
}

void Tiers::read(Span<const Place> places, Span<float* const> out, size_t floats,
                 const DeviceReader& on_device) const {
  const size_t width = config_.width();
  std::vector<Disk::Read> reads;
  std::vector<int32_t> slots;
  for (size_t k = 0; k < places.size; ++k) {
    if (places[k].tier == Tier::kDisk) reads.push_back({places[k].at, out[k]});
    if (places[k].tier == Tier::kDevice) slots.push_back(places[k].at);
  }
  read_disk(reads, floats);
  if (!slots.empty()) {
    Scratch<float> records(slots.size() * width);
    on_device(slots, records.data());
    for (size_t k = 0, next = 0; k < places.size; ++k) {
      if (places[k].tier == Tier::kDevice) copy_floats(out[k], &records[next++ * width], floats);
    }
  }
  pool_.split(places.size, row_grain(4 * floats), [&](size_t begin, size_t end) {
    for (size_t k = begin; k < end; ++k) {
      if (places[k].tier == Tier::kMemory) copy_out(places[k].at, out[k], floats);
    }
  });
}

size_t Tiers::memory_bytes() const {
  return memory.end() * config_.stored_width() * sizeof(float) + memory.bytes() + device.bytes();
}

}  // namespace pentad
