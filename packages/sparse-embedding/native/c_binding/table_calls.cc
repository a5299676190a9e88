// The calls that make, edit, read out, save and load a table.
#include "c_binding/interface.h"

namespace pentad {
namespace {

// The callback is given slots, and fills in their records.
DeviceReader device_reader(const Table& table, Callback callback) {
  return [callback, width = table.config().width()](Span<const int32_t> slots, float* records) {
    call_back(callback, slots.data, slots.size * sizeof(int32_t), records,
              slots.size * width * sizeof(float));
  };
}

// `facts` has each source's size and checksum. `read` is given a source's number and an offset.
std::vector<Source> sources_of(Bytes names, Bytes facts, Callback read) {
  const std::vector<std::string> list = split_strings(names.as<const uint8_t>());
  const int64_t* numbers = facts.exactly<int64_t>(2 * list.size());
  std::vector<Source> sources;
  for (size_t k = 0; k < list.size(); ++k) {
    const auto read_this = [=](uint64_t offset, void* data, size_t bytes) {
      const uint64_t where[] = {k, offset};
      call_back(read, where, sizeof(where), data, bytes);
    };
    sources.push_back({list[k], uint64_t(numbers[2 * k]), read_this, numbers[2 * k + 1]});
  }
  return sources;
}

WorkerShard shard_of(size_t rank, size_t workers) {
  require(rank < workers, "shard is out of range");
  return {rank, workers};
}

void give_records(Callback out, const Records& records) {
  give(out, records.keys, records.rows, records.counts, records.seen);
}

}  // namespace

PENTAD_EXPORT int pentad_create(Bytes numbers, Bytes optimizer, Bytes names, Bytes padding,
                                Bytes drawn, Handle<Table>** made) {
  return guarded([&] {
    const TableSpec spec{numbers.as<const uint8_t>(), optimizer.as<const uint8_t>(),
                         names.as<const uint8_t>(), padding.as<const Key>(),
                         drawn.as<const float>()};
    *made = new Handle<Table>(make_table(spec, shared_pool));
  });
}

PENTAD_EXPORT int pentad_set_policy(Handle<Table>* handle, int64_t access_threshold,
                                    int64_t eviction_threshold, int64_t coefficient) {
  return guarded(handle, [&](Table& table) {
    table.set_policy({access_threshold, eviction_threshold, coefficient});
  });
}

PENTAD_EXPORT int pentad_assign(Handle<Table>* handle, Bytes given, Bytes rows) {
  return guarded(handle, [&](Table& table) {
    const auto keys = given.as<const Key>();
    table.assign(keys, rows.exactly<float>(keys.size * table.config().dim), {});
  });
}

PENTAD_EXPORT int pentad_remove(Handle<Table>* handle, Bytes keys) {
  return guarded(handle, [&](Table& table) { table.remove(keys.as<const Key>()); });
}

PENTAD_EXPORT int pentad_evict(Handle<Table>* handle, Callback out) {
  return guarded(handle, [&](Table& table) { give(out, table.evict()); });
}

PENTAD_EXPORT int pentad_stats(Handle<Table>* handle, Bytes stats) {
  return guarded(handle, [&](Table& table) { *stats.exactly<Stats>(1) = table.stats(); });
}

PENTAD_EXPORT int pentad_scan(Handle<Table>* handle, uint64_t* cursor, size_t most, Callback device,
                              Callback out) {
  return guarded(handle, [&](Table& table) {
    give_records(out, table.scan(*cursor, most, device_reader(table, device)));
  });
}

PENTAD_EXPORT int pentad_follow(Handle<Table>* handle, Handle<ChangeLog::Reader>** made) {
  return guarded(handle,
                 [&](Table& table) { *made = new Handle<ChangeLog::Reader>(table.follow()); });
}

PENTAD_EXPORT int pentad_changes(Handle<Table>* handle, Handle<ChangeLog::Reader>* reader,
                                 Callback device, bool* everything, Callback out) {
  return guarded(handle, [&](Table& table) {
    const Changes changes = table.changes(*reader->object, device_reader(table, device));
    *everything = changes.everything;
    give(out, changes.changed.keys, changes.changed.rows, changes.removed);
  });
}

PENTAD_EXPORT int pentad_save(Handle<Table>* handle, Callback write, Callback device,
                              uint64_t since, uint64_t name, int64_t* checksum) {
  return guarded(handle, [&](Table& table) {
    Sink sink = [=](const void* data, size_t bytes) { call_back(write, data, bytes); };
    *checksum = table.save(sink, device_reader(table, device), since, name);
  });
}

PENTAD_EXPORT int pentad_skip_save(Handle<Table>* handle, uint64_t name) {
  return guarded(handle, [&](Table& table) { table.skip_save(name); });
}

PENTAD_EXPORT int pentad_begin_load(Handle<Table>* handle, Bytes names, Bytes facts, Callback read,
                                    size_t rank, size_t workers, int64_t rows_only, uint64_t name) {
  return guarded(handle, [&](Table& table) {
    table.begin_load(sources_of(names, facts, read), {shard_of(rank, workers), rows_only != 0},
                     name);
  });
}

// One call for all the tables, so that no interrupt falls between two.
PENTAD_EXPORT int pentad_finish_loads(Bytes handles, int64_t accept) {
  return guarded([&] {
    for (Handle<Table>* handle : handles.as<Handle<Table>*>()) handle->object->finish_load(accept);
  });
}

PENTAD_EXPORT int pentad_verify(Bytes names, Bytes facts, Callback read) {
  return guarded([&] { verify_checkpoint(sources_of(names, facts, read)); });
}

// `read` has to outlive the scan.
PENTAD_EXPORT int pentad_begin_scan(Bytes names, Bytes facts, Callback read, size_t rank,
                                    size_t workers, Handle<CheckpointScan>** made) {
  return guarded([&] {
    *made = new Handle<CheckpointScan>(
        std::make_shared<CheckpointScan>(sources_of(names, facts, read), shard_of(rank, workers)));
  });
}

PENTAD_EXPORT int pentad_continue_scan(Handle<CheckpointScan>* scan, Callback out) {
  return guarded([&] { give_records(out, scan->object->next()); });
}

}  // namespace pentad
