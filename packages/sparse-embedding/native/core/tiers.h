// Where rows live, and how they move between the device, memory and disk.
#pragma once

#include <optional>

#include "core/config.h"
#include "core/disk.h"
#include "core/slots.h"

namespace pentad {

// The core cannot read the device, so a call that needs some of its records is handed copies.
struct DeviceRecords {
  Span<const int32_t> slots;
  const float* records = nullptr;
};

// Copies the records in some of the device's slots, one after the other.
using DeviceReader = std::function<void(Span<const int32_t> slots, float* records)>;

// Reads from a copy of the whole device tier, whose records have `width` floats.
DeviceReader reader_of(Span<const float> device, size_t width);

// Records that the caller has yet to write to the device. They are kept until it confirms that.
struct Inbound {
  std::vector<int32_t> slots;
  std::vector<float> records;
};

// A row on its way to a tier. A new one comes from Tier::kWaiting.
struct Move {
  Key key;
  uint32_t item;  // Its position in the caller's batch.
  EntryId id;     // A new id gets one between stage() and commit().
  Place from;
  Tier to = Tier::kUnused;
  float* record = nullptr;  // Its staged copy; a new row bound for memory is made in place.
  uint64_t at = 0;

  bool is_new() const { return !from.has_row(); }
};

class Tiers {
 public:
  // Fills a new row and its state, or reads or changes an old one. It must not throw.
  using Edit = std::function<void(const Move&, float* row, float* state)>;

  enum class Intent {
    kUse,      // Rows rise as far as they can, and push cold ones down. `edit` only reads old rows.
    kRewrite,  // Old rows stay in their tier, and new ones take free space.
  };

  struct Transfer {
    std::vector<Move> moves;  // The caller's, and then the rows that they push down.
    size_t requested = 0;
    Scratch<float> to_disk{}, to_slots{};
    size_t memory_slots = 0;  // The most that are in use afterwards.
  };

  Tiers(const Config& config, HashIndex& index, ThreadPool& pool);

  // Does all that can fail. If it throws nothing has changed; otherwise commit() has to follow.
  // `device` holds the rows to push off the device (kUse), or those to rewrite (kRewrite).
  Transfer stage(std::vector<Move> moves, Intent intent, DeviceRecords device, const Edit& edit);
  // Faults in the fresh pages that commit() will write, on the threads that `serial` leaves idle.
  void fault_in(const Transfer& transfer, const std::function<void()>& serial) noexcept;
  void commit(Transfer& transfer, const Edit& edit) noexcept;
  void release(Place place) noexcept;
  // Moves disk records, so it runs before a call looks any up.
  void compact();
  // Gives space back to the file system, once enough rows have gone for that to be worth it.
  void removed_from_disk(size_t rows) noexcept;
  // True if the last write found the disk full, and some of it has now been freed.
  bool recover_from_full_disk();
  void check_room(size_t new_rows) const;

  // Copies the first `floats` values of each record to out[i].
  void read(Span<const Place> places, Span<float* const> out, size_t floats,
            const DeviceReader& device) const;

  // As it is stored.
  float* row(uint64_t slot) const { return rows_.data() + slot * row_stride_; }
  float* state(uint64_t slot) const {
    return config_.fused ? row(slot) + format_.words() : states_.data() + slot * state_width_;
  }
  Tier top() const { return config_.device_rows != 0 ? Tier::kDevice : Tier::kMemory; }
  size_t size() const { return device.size() + memory.size() + disk_size(); }
  size_t disk_size() const { return disk_ ? disk_->size() : 0; }
  size_t disk_bytes() const { return disk_ ? disk_->bytes() : 0; }
  size_t memory_bytes() const;

  Slots device, memory;
  Inbound inbound;
  uint64_t rows_to_device = 0, rows_from_device = 0;

 private:
  void route(std::vector<Move>& moves, Intent intent, DeviceRecords device);
  void reserve(Transfer& transfer, Intent intent);
  void load(Transfer& transfer, DeviceRecords device, const Edit& edit);
  void read_disk(Span<const Disk::Read> reads, size_t floats) const;
  void write_disk(Transfer& transfer);
  void store(const Move& move, const Edit& edit) noexcept;
  void copy_out(uint64_t slot, float* record, size_t floats) const;
  Move push_down(EntryId id) const;
  Disk::Moved follow_records();

  const Config& config_;
  HashIndex& index_;
  ThreadPool& pool_;
  RowFormat format_;
  size_t state_width_, row_stride_;
  Array<float> rows_, states_;
  std::optional<Disk> disk_;
  size_t removed_ = 0;  // From the disk, since it was last shrunk.
};

}  // namespace pentad
