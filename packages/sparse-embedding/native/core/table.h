// One worker's table. Each call happens whole or, by throwing, not at all, and any thread may call.
#pragma once

#include <shared_mutex>

#include "core/batch.h"
#include "core/change_log.h"
#include "core/checkpoint.h"
#include "core/diagnostics.h"
#include "core/pending_gradients.h"

namespace pentad {

// The distinct ids of a training lookup.
struct Batch {
  Span<const Key> keys;
  Span<const int32_t> counts{};   // Occurrences of each.
  Span<const int64_t> times{};    // The latest timestamp of each, or empty.
  int64_t latest_time = kNoTime;  // From screen(), over all workers.
  Policy policy{};
};

// `settings` holds the latest time and then the policy.
inline constexpr size_t kBatchSettings = 4;

inline Batch make_batch(Span<const Key> keys, Span<const int32_t> counts, Span<const int64_t> times,
                        const int64_t* settings) {
  require(counts.size == keys.size && (times.empty() || times.size == keys.size),
          "counts and times must match keys");
  return Batch{keys, counts, times, settings[0], Policy{settings[1], settings[2], settings[3]}};
}

// What a lookup does, as the bindings number it.
enum Mode : int32_t { kRead, kTrain, kCheckRoom };

// Where a lookup writes, one item per id. A row on the device is left unwritten.
struct Found {
  float* rows;
  uint8_t* flags;
  int32_t* slots = nullptr;  // The device slot or -1; needed with a device tier only.
  // Without a device tier, expand() can go from the table straight to `result`. `rows` is then
  // scratch space.
  const Layout* layout = nullptr;
  float* result = nullptr;
};

// What a feed has to send, unless that is `everything`.
struct Changes {
  bool everything;
  Records changed;
  std::vector<Key> removed;
};

struct Stats {
  int64_t rows, device_rows, memory_rows, disk_rows, waiting_ids, step, clock;
  int64_t access_threshold, eviction_threshold, faae_coefficient, memory_bytes, disk_bytes;
  int64_t hits, misses, rows_to_device, rows_from_device, pending_gradients, last_save;
};

class Table {
 public:
  Table(Config config, Initializer initializer, ThreadPool& pool);

  const Config& config() const { return config_; }
  ThreadPool& pool() const { return pool_; }
  PendingGradients& pending() { return pending_; }
  Diagnostics& diagnostics() { return diagnostics_; }

  // Changes nothing. An id without a row reads its initial row. Keys may repeat.
  void read(Span<const Key> keys, Found found) const;
  Clock::Screened screen(Span<const int64_t> times) const;
  // Counts, admits and refreshes. `leaving` holds the records of the slots from make_way().
  void train(const Batch& batch, DeviceRecords leaving, Found found);
  // Throws if train() would find the table full.
  void check_room(const Batch& batch);
  // One step of the optimizer on distinct keys. The caller updates the rows of `on_device` itself.
  void update(Span<const Key> keys, const float* gradients, Span<const Key> on_device,
              float learning_rate, float scale);

  // The last row given for an id wins. Old rows keep their optimizer state.
  void assign(Span<const Key> keys, const float* rows, DeviceRecords current);
  // Both return the ids that lost a row.
  std::vector<Key> remove(Span<const Key> keys);
  std::vector<Key> evict();
  // Calls allocate(count) once, and fills what it returns with the keys, ascending, and their rows.
  void items(const DeviceReader& device,
             const std::function<std::pair<Key*, float*>(size_t)>& allocate) const;
  // The next `most` rows after `cursor`, which starts at zero. None means that there are no more.
  Records scan(uint64_t& cursor, size_t most, const DeviceReader& device) const;
  // From now on, changes() can tell this reader what has changed since it last asked.
  std::shared_ptr<ChangeLog::Reader> follow();
  Changes changes(ChangeLog::Reader& reader, const DeviceReader& device);
  Stats stats() const;
  std::shared_ptr<const Initializer> initializer() const;
  void set_initializer(Initializer initializer);
  // Like a training lookup's, these values win over those of a checkpoint that is loaded later.
  void set_policy(Policy policy);

  // The device slots to empty for train(batch).
  std::vector<uint32_t> make_way(const Batch& batch);
  void device_slots(Span<const Key> keys, int32_t* slots) const;
  Inbound inbound() const;
  void confirm_inbound();

  // Writes the changes since the save named `since`, or everything if that is zero. A non-zero
  // `name` makes this the save that later changes are relative to. Returns the checksum.
  uint32_t save(Sink& sink, const DeviceReader& device, uint64_t since, uint64_t name);
  // The same without writing, for a copy of a table that another worker saves.
  void skip_save(uint64_t name);
  // Builds what the sources hold beside the table, for finish_load() to swap in or discard.
  void begin_load(const std::vector<Source>& newest_first, LoadOptions options, uint64_t name);
  void finish_load(bool accept);

 private:
  // What the hash index says of each key of a call. An unknown key has Tier::kUnused.
  struct Located {
    Scratch<EntryId> ids;
    Scratch<Place> places;
  };
  // A training lookup's search of the index, which spares the update that follows it its own.
  struct Recent {
    std::vector<Key> keys;
    Located located;
    uint64_t write = 0;
  };
  struct Survey;
  class Output;
  struct WriteLock {
    explicit WriteLock(Table& table) : turn(table.writer_), lock(table.readers_) {
      ++table.writes_;
    }
    std::lock_guard<std::mutex> turn;
    std::lock_guard<std::shared_mutex> lock;
  };

  Located locate(Span<const Key> keys) const;
  Located locate_for_update(Span<const Key> keys);
  Survey survey(const Batch& batch, const Located& located);
  void read_without_memory(Span<const Key> keys, const Located& located, Span<const uint32_t> items,
                           Found found) const;
  // Makes a call under the write lock, and again if the disk was full and space could be freed.
  void write(const std::function<void()>& call);
  void train_locked(const Batch& batch, DeviceRecords leaving, Found found);
  void update_locked(Span<const Key> keys, const float* gradients, Span<const Key> on_device,
                     float learning_rate, float scale);
  void assign_locked(Span<const Key> keys, const float* const* rows, DeviceRecords current);
  // One step on rows that are not packed, which it leaves fit to be.
  void step_rows(Span<const Target> targets, const Key* keys, StepSize size) const;
  void step_packed(Span<const Target> targets, const Key* keys, StepSize size) const;
  Records records_of(const std::vector<EntryId>& ids, const DeviceReader& device) const;
  std::vector<Key> drop(const std::vector<EntryId>& ids);

  const Config config_;
  ThreadPool& pool_;
  PendingGradients pending_;
  Diagnostics diagnostics_;
  // A save holds only `writer_`, so that inference goes on beside it.
  mutable std::mutex writer_;
  mutable std::shared_mutex readers_;
  std::unique_ptr<Contents> contents_, loaded_;
  ChangeLog log_;
  Recent recent_;
  uint64_t writes_ = 0;  // The calls so far that may have changed an entry.
  uint32_t loads_ = 0;
  Policy given_;
  int64_t hits_ = 0, misses_ = 0;
};

}  // namespace pentad
