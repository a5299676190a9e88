// A checkpoint's framing: typed blocks of bounded size under a running CRC-32C.
#pragma once

#include <functional>
#include <vector>

#include "core/base.h"

namespace pentad {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "checkpoints are little-endian");

uint32_t crc32c(uint32_t crc, const void* data, size_t bytes);

using Sink = std::function<void(const void* data, size_t bytes)>;

// A file or a buffer that holds one or more checkpoint streams, end to end.
struct Source {
  std::string name;
  uint64_t size;
  std::function<void(uint64_t offset, void* data, size_t bytes)> read;
  int64_t checksum = -1;  // What its last block's must be, if that is known.
};

enum class BlockType : uint32_t { kHeader = 1, kPool, kRows, kWaiting, kRemoved, kEnd };

inline bool holds_items(BlockType type) {
  return type == BlockType::kRows || type == BlockType::kWaiting || type == BlockType::kRemoved;
}

inline constexpr size_t kLargestBlock = size_t{1} << 20;

// Writes one stream.
class BlockWriter {
 public:
  explicit BlockWriter(Sink& sink);
  void write(BlockType type, const void* data, size_t bytes);
  uint32_t checksum() const { return crc_; }

 private:
  Sink& sink_;
  uint32_t crc_ = 0;
};

class BlockReader {
 public:
  explicit BlockReader(const Source& source) : source_(source) {}

  bool at_end() const { return offset_ == source_.size; }
  // Returns its version.
  uint32_t begin_stream();
  // Reads and verifies the next block. Its payload is valid until the next call.
  BlockType next();
  Span<const char> payload() const { return payload_; }
  uint32_t checksum() const { return crc_; }
  [[noreturn]] void refuse(const std::string& reason) const;

 private:
  void take(void* data, size_t bytes);

  const Source& source_;
  uint64_t offset_ = 0;
  uint32_t crc_ = 0;
  std::vector<char> payload_;
};

}  // namespace pentad
