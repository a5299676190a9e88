#include "core/blocks.h"

#include <array>

namespace pentad {
namespace {

constexpr char kMagic[8] = {'P', 'E', 'N', 'T', 'A', 'D', 'S', 'E'};
constexpr uint32_t kVersion = 2;

struct Frame {
  BlockType type;
  uint32_t bytes;
};

constexpr std::array<uint32_t, 256> make_crc_table() {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0x82F63B78 : 0);
    table[byte] = crc;
  }
  return table;
}

#ifdef __x86_64__
__attribute__((target("sse4.2"))) uint32_t crc_words(uint64_t crc, const uint8_t* data,
                                                     size_t words) {
  for (size_t i = 0; i < words; ++i) {
    uint64_t word;
    std::memcpy(&word, data + 8 * i, 8);
    crc = __builtin_ia32_crc32di(crc, word);
  }
  return crc;
}
#endif

}  // namespace

uint32_t crc32c(uint32_t crc, const void* data, size_t bytes) {
  static constexpr std::array<uint32_t, 256> kTable = make_crc_table();
  const auto* next = static_cast<const uint8_t*>(data);
  size_t done = 0;
  crc = ~crc;
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) {
    crc = crc_words(crc, next, bytes / 8);
    done = bytes / 8 * 8;
  }
#endif
  for (; done < bytes; ++done) crc = (crc >> 8) ^ kTable[(crc ^ next[done]) & 0xFF];
  return ~crc;
}

BlockWriter::BlockWriter(Sink& sink) : sink_(sink) {
  sink_(kMagic, sizeof(kMagic));
  sink_(&kVersion, sizeof(kVersion));
}

void BlockWriter::write(BlockType type, const void* data, size_t bytes) {
  const Frame frame{type, uint32_t(bytes)};
  crc_ = crc32c(crc32c(crc_, &frame, sizeof(frame)), data, bytes);
  sink_(&frame, sizeof(frame));
  if (bytes != 0) sink_(data, bytes);
  sink_(&crc_, sizeof(crc_));
}

void BlockReader::refuse(const std::string& reason) const {
  throw Error(Fault::kDamaged, source_.name + " is damaged: " + reason +
                                   ". Restore it from a copy or an older save");
}

void BlockReader::take(void* data, size_t bytes) {
  if (bytes > source_.size - offset_) refuse("it ends too soon");
  if (bytes != 0) source_.read(offset_, data, bytes);
  offset_ += bytes;
}

uint32_t BlockReader::begin_stream() {
  char magic[sizeof(kMagic)];
  uint32_t version;
  take(magic, sizeof(magic));
  if (std::memcmp(magic, kMagic, sizeof(magic)) != 0) refuse("it is not a table checkpoint");
  take(&version, sizeof(version));
  if (version < 1 || version > kVersion) {
    throw Error(Fault::kDamaged, source_.name + " has format version " + std::to_string(version) +
                                     ", and this release reads 1 and 2. It is damaged, or needs "
                                     "a newer pentad-sparse-embedding");
  }
  crc_ = 0;
  return version;
}

BlockType BlockReader::next() {
  Frame frame;
  uint32_t stored;
  take(&frame, sizeof(frame));
  if (frame.bytes > kLargestBlock) refuse("a block is too large");
  payload_.resize(frame.bytes);
  take(payload_.data(), frame.bytes);
  take(&stored, sizeof(stored));
  crc_ = crc32c(crc32c(crc_, &frame, sizeof(frame)), payload_.data(), frame.bytes);
  if (stored != crc_) refuse("a checksum does not match");
  return frame.type;
}

}  // namespace pentad
