// A table with short ways to call it. It stands in for the device, as the Python layer does.
#pragma once

#include <map>
#include <random>

#include "core/table.h"
#include "tests/harness.h"

namespace pentad {

using Keys = std::vector<Key>;
using Floats = std::vector<float>;
using Rows = std::map<Key, Floats>;

// A value from [0, bound).
inline size_t below(std::mt19937_64& random, size_t bound) { return random() % bound; }

// Up to `most` distinct keys from a set of `range` that has both extremes.
Keys random_keys(std::mt19937_64& random, size_t most, size_t range);

// Rows of three floats under SGD, with the given sizes of the tiers.
Config tiers(size_t device, size_t memory, size_t disk);

Source source_of(const std::string& bytes, int64_t checksum = -1);

class Fixture {
 public:
  Fixture(Config config, ThreadPool& pool);
  ~Fixture();

  Floats read(const Keys& keys) const;
  Floats train(const Keys& keys, Policy policy = {});
  // A step at rate 1, in which every value's gradient is `gradient`. Only SGD works on the device.
  void update(const Keys& keys, float gradient);
  void assign(const Keys& keys, float value);
  void remove(const Keys& keys) { table_->remove(keys); }
  std::string save(uint64_t since = 0, uint64_t name = 0);
  void load(const std::vector<Source>& newest_first, WorkerShard shard = {});
  Rows rows() const;
  DeviceReader device() const { return reader_of(device_, width_); }
  Table* operator->() const { return table_.get(); }

 private:
  Floats records(const std::vector<int32_t>& slots) const;
  void fill_from_device(const std::vector<int32_t>& slots, Floats& rows) const;
  void deliver();

  std::string folder_;
  std::unique_ptr<Table> table_;
  size_t dim_, width_;
  Floats device_;
};

}  // namespace pentad
