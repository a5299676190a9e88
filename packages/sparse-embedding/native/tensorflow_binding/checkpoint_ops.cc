// The operators that write and read a table's streams, in files or in tensors. Those for files keep
// the names that releases have registered; `save` and `load` go through the C interface.
#include <fcntl.h>

#include "tensorflow_binding/inputs.h"

namespace pentad {
namespace {

// With an empty path it writes nothing, and only notes that another worker has.
void save(Call& call) {
  const auto table = call.table();
  const DeviceReader device = whole_device(call, *table);
  const std::vector<std::string> paths = call.strings();
  const int64_t since = call.scalar<int64_t>(), name = call.scalar<int64_t>();
  int64_t* checksum = call.output<int64_t>({});
  *checksum = 0;
  if (paths.empty()) return table->skip_save(name);
  const File file(paths[0], O_WRONLY | O_CREAT | O_EXCL);
  uint64_t offset = 0;
  Sink sink = [&](const void* data, size_t bytes) {
    file.write(std::exchange(offset, offset + bytes), data, bytes);
  };
  *checksum = table->save(sink, device, since, name);
  file.sync();
}

void serialize(Call& call) {
  const auto table = call.table();
  auto stream = std::make_unique<Array<uint8_t>>();
  size_t size = 0;
  Sink sink = [&](const void* data, size_t bytes) {
    stream->reserve(size + bytes);
    std::memcpy(stream->data() + std::exchange(size, size + bytes), data, bytes);
  };
  table->save(sink, whole_device(call, *table), 0, 0);
  const auto release = [](void*, size_t, void* owner) {
    delete static_cast<Array<uint8_t>*>(owner);
  };
  uint8_t* data = stream->data();
  call.output_tensor(wrap(tf::kUint8, {size}, data, release, stream.release()).get());
}

// Opens a file only while it is read, since a long chain of saves has more than may be open.
Source file_source(const std::string& path, int64_t checksum) {
  const uint64_t size = File(path, O_RDONLY).size();
  const auto read = [path](uint64_t offset, void* data, size_t bytes) {
    File(path, O_RDONLY).read(offset, data, bytes);
  };
  return Source{path, size, read, checksum};
}

std::vector<Source> file_sources(Call& call) {
  const std::vector<std::string> paths = call.strings();
  const Span<const int64_t> checksums = call.array<int64_t>();
  require(checksums.size == paths.size(), "checksums must match paths");
  std::vector<Source> sources;
  for (size_t i = 0; i < paths.size(); ++i) sources.push_back(file_source(paths[i], checksums[i]));
  return sources;
}

WorkerShard read_shard(Call& call) {
  const Span<const int32_t> shard = call.array<int32_t>();
  require(shard.size == 2 && shard[0] >= 0 && shard[0] < shard[1], "shard is out of range");
  return WorkerShard{size_t(shard[0]), size_t(shard[1])};
}

void load_files(Call& call) {
  const auto table = call.table();
  const std::vector<Source> sources = file_sources(call);
  const WorkerShard shard = read_shard(call);
  table->begin_load(sources, {shard}, call.scalar<int64_t>());
}

void load_bytes(Call& call) {
  const auto table = call.table();
  const Span<const uint8_t> stream = call.array<uint8_t>();
  const auto read = [&](uint64_t offset, void* data, size_t bytes) {
    std::memcpy(data, stream.data + offset, bytes);
  };
  table->begin_load({Source{"the saved table", stream.size, read}}, {read_shard(call)}, 0);
}

void finish_load(Call& call) {
  const auto table = call.table();
  table->finish_load(call.scalar<bool>());
}

void verify(Call& call) { verify_checkpoint(file_sources(call)); }

[[maybe_unused]] const bool kDefined[] = {
    define<save>({"PentadSave",
                  "table: resource, records: float, path: uint8, since: int64, save: int64",
                  "checksum: int64"}),
    define<serialize>({"PentadSerialize", "table: resource, records: float", "stream: uint8"}),
    define<load_files>(
        {"PentadLoadFiles",
         "table: resource, paths: uint8, checksums: int64, shard: int32, save: int64", ""}),
    define<load_bytes>({"PentadLoadBytes", "table: resource, stream: uint8, shard: int32", ""}),
    define<finish_load>({"PentadFinishLoad", "table: resource, accept: bool", ""}),
    define<verify>({"PentadVerify", "paths: uint8, checksums: int64", ""}),
};

}  // namespace
}  // namespace pentad
