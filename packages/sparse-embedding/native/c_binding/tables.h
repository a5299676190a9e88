// What both bindings share: how a table is described, and how the C interface holds one.
#pragma once

#include "core/table.h"

namespace pentad {

inline constexpr char kOutOfMemory[] = "out of memory. Evict ids, or give the table a disk tier";

// What the C interface hands out a pointer to. pentad_release() takes any kind.
struct AnyHandle {
  virtual ~AnyHandle() = default;
};

template <typename T>
struct Handle : AnyHandle {
  explicit Handle(std::shared_ptr<T> held) : object(std::move(held)) {}
  std::shared_ptr<T> object;
};

// What `Config.spec` in _core/config.py gives, and the initializer's pool.
struct TableSpec {
  Span<const uint8_t> numbers, optimizer, names;
  Span<const Key> padding;
  Span<const float> drawn;
};

// `pool` gives the threads, given the number that the spec asks for.
std::shared_ptr<Table> make_table(const TableSpec& spec, ThreadPool& (*pool)(size_t));

// Bytes that hold strings, each ended by a zero.
std::vector<std::string> split_strings(Span<const uint8_t> bytes);

}  // namespace pentad
