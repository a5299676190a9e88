#include "tests/fixture.h"

#include <unistd.h>

#include <numeric>
#include <set>

namespace pentad {

Keys random_keys(std::mt19937_64& random, size_t most, size_t range) {
  const Key special[] = {std::numeric_limits<Key>::min(), std::numeric_limits<Key>::max(), -1};
  std::set<Key> chosen;
  for (size_t count = below(random, most + 1); count != 0; --count) {
    const size_t n = below(random, range);
    chosen.insert(n < 3 ? special[n] : Key(n - 3));
  }
  Keys keys(chosen.begin(), chosen.end());
  std::shuffle(keys.begin(), keys.end(), random);
  return keys;
}

Config tiers(size_t device, size_t memory, size_t disk) {
  Config config;
  config.dim = 3;
  config.device_rows = device;
  config.memory_rows = memory;
  config.disk_rows = disk;
  config.shards = 3;
  return config;
}

Source source_of(const std::string& bytes, int64_t checksum) {
  const auto read = [&bytes](uint64_t offset, void* data, size_t count) {
    CHECK(offset + count <= bytes.size());
    std::memcpy(data, bytes.data() + offset, count);
  };
  return Source{"the sample", bytes.size(), read, checksum};
}

Fixture::Fixture(Config config, ThreadPool& pool)
    : dim_(config.dim), width_(config.width()), device_(config.device_rows * width_) {
  const char* scratch = std::getenv("TMPDIR");
  folder_ = std::string(scratch ? scratch : "/tmp") + "/pentad-test-XXXXXX";
  CHECK(mkdtemp(folder_.data()) != nullptr);
  config.folders = {folder_};
  Floats first(Initializer::kRows * dim_);
  std::iota(first.begin(), first.end(), 0.0f);
  Initializer initializer(std::move(first), 7, config.value_type);
  table_ = std::make_unique<Table>(std::move(config), std::move(initializer), pool);
}

// Only an empty folder can be removed, so every test checks that the table took its files along.
Fixture::~Fixture() {
  table_.reset();
  CHECK(rmdir(folder_.c_str()) == 0);
}

Floats Fixture::records(const std::vector<int32_t>& slots) const {
  Floats copies;
  for (int32_t slot : slots) {
    const float* record = &device_[slot * width_];
    copies.insert(copies.end(), record, record + width_);
  }
  return copies;
}

void Fixture::fill_from_device(const std::vector<int32_t>& slots, Floats& rows) const {
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] >= 0) copy_floats(&rows[i * dim_], &device_[slots[i] * width_], dim_);
  }
}

void Fixture::deliver() {
  if (device_.empty()) return;
  const Inbound inbound = table_->inbound();
  for (size_t k = 0; k < inbound.slots.size(); ++k) {
    copy_floats(&device_[inbound.slots[k] * width_], &inbound.records[k * width_], width_);
  }
  table_->confirm_inbound();
}

Floats Fixture::read(const Keys& keys) const {
  Floats rows(keys.size() * dim_);
  std::vector<uint8_t> flags(keys.size());
  std::vector<int32_t> slots(keys.size());
  table_->read(keys, {rows.data(), flags.data(), slots.data()});
  fill_from_device(slots, rows);
  return rows;
}

Floats Fixture::train(const Keys& keys, Policy policy) {
  Floats rows(keys.size() * dim_);
  std::vector<uint8_t> flags(keys.size());
  std::vector<int32_t> slots(keys.size()), counts(keys.size(), 1), leaving;
  const Batch batch{keys, counts, {}, kNoTime, policy};
  if (!device_.empty()) {
    for (uint32_t slot : table_->make_way(batch)) leaving.push_back(slot);
  }
  const Floats copies = records(leaving);
  table_->train(batch, {leaving, copies.data()}, {rows.data(), flags.data(), slots.data()});
  deliver();
  fill_from_device(slots, rows);
  return rows;
}

void Fixture::update(const Keys& keys, float gradient) {
  std::vector<int32_t> slots(keys.size());
  table_->device_slots(keys, slots.data());
  Keys here, there;
  for (size_t i = 0; i < keys.size(); ++i) (slots[i] < 0 ? here : there).push_back(keys[i]);
  table_->update(here, Floats(here.size() * dim_, gradient).data(), there, 1, 1);
  for (int32_t slot : slots) {
    for (size_t j = 0; slot >= 0 && j < dim_; ++j) device_[slot * width_ + j] -= gradient;
  }
}

void Fixture::assign(const Keys& keys, float value) {
  std::vector<int32_t> slots(keys.size());
  table_->device_slots(keys, slots.data());
  slots.erase(std::remove(slots.begin(), slots.end(), -1), slots.end());
  table_->assign(keys, Floats(keys.size() * dim_, value).data(), {slots, records(slots).data()});
  deliver();
}

std::string Fixture::save(uint64_t since, uint64_t name) {
  std::string bytes;
  Sink sink = [&](const void* data, size_t count) {
    bytes.append(static_cast<const char*>(data), count);
  };
  table_->save(sink, device(), since, name);
  return bytes;
}

void Fixture::load(const std::vector<Source>& newest_first, WorkerShard shard) {
  table_->begin_load(newest_first, {shard}, 0);
  table_->finish_load(true);
  deliver();
}

Rows Fixture::rows() const {
  Keys keys;
  Floats values;
  table_->items(device(), [&](size_t count) {
    keys.resize(count);
    values.resize(count * dim_);
    return std::pair(keys.data(), values.data());
  });
  Rows result;
  for (size_t i = 0; i < keys.size(); ++i) {
    result[keys[i]].assign(values.begin() + i * dim_, values.begin() + (i + 1) * dim_);
  }
  return result;
}

}  // namespace pentad
