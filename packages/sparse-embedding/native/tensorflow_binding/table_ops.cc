// The operators that make, inspect and edit a table.
#include "c_binding/tables.h"
#include "tensorflow_binding/inputs.h"
#include "tensorflow_binding/runtime.h"

namespace pentad {
namespace {

void create(Call& call) {
  const std::string handle = call.handle();
  const TableSpec spec{call.array<uint8_t>(), call.array<uint8_t>(), call.array<uint8_t>(),
                       call.array<Key>(), call.array<float>()};
  add_table(handle, make_table(spec, pool));
}

// The table for the C interface. The caller releases it.
void share(Call& call) {
  auto table = call.table();
  int64_t* address = call.output<int64_t>({});
  *address = reinterpret_cast<intptr_t>(new Handle<Table>(std::move(table)));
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
  table->items(whole_device(call, *table), [&](size_t count) {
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
  table->set_initializer(Initializer({drawn.begin(), drawn.end()}, call.scalar<int64_t>(),
                                     table->config().value_type));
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
    define<share>({"PentadShare", "table: resource", "address: int64"}),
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
