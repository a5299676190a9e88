#include "c_binding/tables.h"

namespace pentad {
namespace {

// The order in which _core/config.py lists a table's whole numbers. SavedModels hold them, so new
// ones go last, with zero as their default.
struct Numbers {
  int64_t dim, key_bits, optimizer, device_rows, memory_rows, disk_rows, shards, fused,
      direct_below;
  int64_t freeze_padding, seed, threads, value_type;
};

template <typename Struct>
Struct read_struct(Span<const uint8_t> bytes) {
  require(!bytes.empty() && bytes.size <= sizeof(Struct), "the table's settings are unknown");
  Struct value{};
  std::memcpy(&value, bytes.data, bytes.size);
  return value;
}

}  // namespace

std::vector<std::string> split_strings(Span<const uint8_t> bytes) {
  std::vector<std::string> list;
  for (const uint8_t* next = bytes.begin(); next < bytes.end();) {
    const uint8_t* end = std::find(next, bytes.end(), 0);
    list.emplace_back(next, end);
    next = end + 1;
  }
  return list;
}

std::shared_ptr<Table> make_table(const TableSpec& spec, ThreadPool& (*pool)(size_t)) {
  const auto numbers = read_struct<Numbers>(spec.numbers);
  const std::vector<std::string> names = split_strings(spec.names);
  require(numbers.dim >= 1 && numbers.dim <= int64_t{kLargestDim} && numbers.shards >= 0 &&
              uint64_t(numbers.value_type) <= uint64_t(ValueType::kFloat16) &&
              names.size() >= (numbers.disk_rows != 0 ? 2 : 1) &&
              spec.drawn.size == Initializer::kRows * numbers.dim,
          "the table's settings are out of range");
  ThreadPool& threads = pool(numbers.threads);
  Config config;
  config.name = names[0];
  config.folders.assign(names.begin() + 1, names.end());
  config.dim = numbers.dim;
  config.key_bits = numbers.key_bits;
  config.value_type = ValueType(numbers.value_type);
  config.optimizer = {OptimizerKind(numbers.optimizer),
                      read_struct<decltype(Optimizer::settings)>(spec.optimizer)};
  config.device_rows = numbers.device_rows;
  config.memory_rows = numbers.memory_rows < 0 ? kUnbounded : numbers.memory_rows;
  config.disk_rows = numbers.disk_rows;
  // Many small shards keep the pause short when one of them grows.
  config.shards = numbers.shards != 0 ? numbers.shards : 16 * threads.threads();
  config.fused = numbers.fused;
  config.direct_below = numbers.direct_below;
  config.padding.assign(spec.padding.begin(), spec.padding.end());
  config.freeze_padding = numbers.freeze_padding;
  Initializer source({spec.drawn.begin(), spec.drawn.end()}, numbers.seed, config.value_type);
  return std::make_shared<Table>(std::move(config), std::move(source), threads);
}

}  // namespace pentad
