// The operators that make, inspect and edit a table.
#include "tensorflow_binding/inputs.h"
#include "tensorflow_binding/runtime.h"

namespace pentad {
namespace {

// The order in which _core/config.py lists a table's whole numbers.
struct Numbers {
  int64_t dim, key_bits, optimizer, device_rows, memory_rows, disk_rows, shards, fused,
      direct_below;
  int64_t freeze_padding, seed, threads;
};

template <typename Struct>
Struct read_struct(Call& call) {
  const Span<const uint8_t> bytes = call.array<uint8_t>();
  require(bytes.size == sizeof(Struct), "the table's settings are incomplete");
  Struct value;
  std::memcpy(&value, bytes.data, sizeof(value));
  return value;
}

void create(Call& call) {
  const std::string handle = call.handle();
  const auto numbers = read_struct<Numbers>(call);
  Config config;
  config.optimizer = {OptimizerKind(numbers.optimizer),
                      read_struct<decltype(Optimizer::settings)>(call)};
  const std::vector<std::string> names = call.strings();
  const Span<const Key> padding = call.array<Key>();
  const Span<const float> drawn = call.array<float>();
  require(numbers.dim >= 1 && numbers.dim <= 8192 && numbers.shards >= 0 &&
              names.size() >= (numbers.disk_rows != 0 ? 2 : 1) &&
              drawn.size == Initializer::kRows * numbers.dim,
          "the table's settings are out of range");
  ThreadPool& threads = pool(numbers.threads);
  config.name = names[0];
  config.folders.assign(names.begin() + 1, names.end());
  config.dim = numbers.dim;
  config.key_bits = numbers.key_bits;
  config.device_rows = numbers.device_rows;
  config.memory_rows = numbers.memory_rows < 0 ? kUnbounded : numbers.memory_rows;
  config.disk_rows = numbers.disk_rows;
  // Many small shards keep the pause short when one of them grows.
  config.shards = numbers.shards != 0 ? numbers.shards : 16 * threads.threads();
  config.fused = numbers.fused;
  config.direct_below = numbers.direct_below;
  config.padding.assign(padding.begin(), padding.end());
  config.freeze_padding = numbers.freeze_padding;
  Initializer source({drawn.begin(), drawn.end()}, numbers.seed);
  add_table(handle, std::make_shared<Table>(std::move(config), std::move(source), threads));
}

void destroy(Call& call) { drop_table(call.handle()); }

// A tensor that drops the table when it is freed, so that a session's tables go with it.
void own(Call& call) {
  struct alignas(64) Owner {
    uint8_t byte;
    std::string handle;
  };
  const auto release = [](void*, size_t, void* argument) {
    const std::unique_ptr<Owner> owner(static_cast<Owner*>(argument));
    drop_table(owner->handle);
  };
  Owner* owner = new Owner{0, call.handle()};
  call.output_tensor(wrap(tf::kUint8, {1}, &owner->byte, release, owner).get());
}

void assign(Call& call) {
  const auto table = call.table();
  const Span<const Key> keys = call.array<Key>();
  const Span<const float> rows = call.array<float>();
  const DeviceRecords current = device_records(call, *table);
  const bool defer = call.scalar<bool>();
  require(rows.size == keys.size * table->config().dim, "rows must have one row for each key");
  call.attempt(defer, [&] { table->assign(keys, rows.data, current); });
}

// A worker has pending gradients for ids that others hold, so it forgets all that it is given.
void remove(Call& call) {
  const auto table = call.table();
  const Span<const Key> keys = call.array<Key>();
  table->pending().forget(keys);
  table->remove(keys);
}

void evict(Call& call) { call.output_copy<Key>(call.table()->evict()); }

void items(Call& call) {
  const auto table = call.table();
  table->items(call.array<float>(), [&](size_t count) {
    Key* keys = call.output<Key>({count});
    return std::pair(keys, call.output<float>({count, table->config().dim}));
  });
}

void stats(Call& call) {
  const Stats values = call.table()->stats();
  std::memcpy(call.output<int64_t>({sizeof(values) / sizeof(int64_t)}), &values, sizeof(values));
}

void initializer(Call& call) {
  const auto table = call.table();
  const auto source = table->initializer();
  std::copy(source->pool().begin(), source->pool().end(),
            call.output<float>({Initializer::kRows, table->config().dim}));
  *call.output<int64_t>({}) = source->seed();
}

void set_initializer(Call& call) {
  const auto table = call.table();
  const Span<const float> drawn = call.array<float>();
  require(drawn.size == Initializer::kRows * table->config().dim, "the pool must match dim");
  table->set_initializer(Initializer({drawn.begin(), drawn.end()}, call.scalar<int64_t>()));
}

void set_policy(Call& call) {
  const auto table = call.table();
  const Span<const int64_t> values = call.array<int64_t>();
  require(values.size == 3, "the policy is incomplete");
  table->set_policy({values[0], values[1], values[2]});
}

[[maybe_unused]] const bool kDefined[] = {
    define<create>(
        {"PentadCreate",
         "table: resource, numbers: uint8, optimizer: uint8, names: uint8, padding: int64,"
         "pool: float",
         ""}),
    define<destroy>({"PentadDestroy", "table: resource", ""}),
    define<own>({"PentadOwn", "table: resource", "owner: uint8"}),
    define<assign>({"PentadAssign",
                    "table: resource, keys: int64, rows: float, slots: int32, records: float,"
                    "defer: bool",
                    "failure: int32"}),
    define<remove>({"PentadRemove", "table: resource, keys: int64", ""}),
    define<evict>({"PentadEvict", "table: resource", "keys: int64"}),
    define<items>({"PentadItems", "table: resource, records: float", "keys: int64, rows: float"}),
    define<stats>({"PentadStats", "table: resource", "stats: int64"}),
    define<initializer>({"PentadInitializer", "table: resource", "pool: float, seed: int64"}),
    define<set_initializer>(
        {"PentadSetInitializer", "table: resource, pool: float, seed: int64", ""}),
    define<set_policy>({"PentadSetPolicy", "table: resource, policy: int64", ""}),
};

}  // namespace
}  // namespace pentad
