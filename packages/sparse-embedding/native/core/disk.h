// The disk tier: a log of records in segments, which compaction keeps at least half live. The
// segments take turns among one scratch file for each folder, so few files are ever open.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/file.h"
#include "core/memory.h"
#include "core/thread_pool.h"

namespace pentad {

// A private folder that goes with its owner. A lock marks it as in use, so that the next table can
// tell, and delete, the folders of processes that were killed.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::string& parent);
  ~ScratchFolder();
  const std::string& path() const { return path_; }
  // Throws in a forked child, whose copy of the table would share its parent's files.
  void check_process() const;

 private:
  int process_;
  std::string path_;
  std::unique_ptr<File> lock_;
};

class Disk {
 public:
  // A record's number, counted through all the segments.
  using Address = uint64_t;
  // A record is its key, for compaction to find its entry by, and then its floats.
  static constexpr size_t kKeyFloats = sizeof(Key) / sizeof(float);
  using Moved = std::function<void(Span<const Key>, Span<const Address>)>;
  struct Read {
    Address address;
    float* values;
  };

  Disk(const std::vector<std::string>& parents, size_t width);

  size_t stride() const { return kKeyFloats + width_; }
  // Writes all `count` records or, by throwing, none.
  void append(const float* records, size_t count, Address* addresses);
  // Reads the first `floats` values of each record. Safe beside other readers.
  void read(Span<const Read> reads, size_t floats, ThreadPool& pool) const;
  void release(Address address) noexcept;
  // Does a share of compaction in proportion to what was written since the last one. `moved` must
  // not throw.
  void compact(const Moved& moved);
  // Moves the last records into the gaps before them and shortens the files, which needs no free
  // space. True if that made room.
  bool shrink(const Moved& moved);
  // Whether a write has found the disk full since this was last asked.
  bool was_full() { return std::exchange(full_, false); }

  size_t size() const { return live_; }
  size_t bytes() const { return written_ * record_bytes(); }

 private:
  struct Segment {
    uint32_t written = 0, live = 0;
  };
  static constexpr size_t kNone = ~size_t{0};

  size_t record_bytes() const { return stride() * sizeof(float); }
  const File& file(size_t segment) const { return *files_[segment % files_.size()]; }
  uint64_t offset(size_t segment, size_t record) const {
    return (segment / files_.size() * segment_records_ + record) * record_bytes();
  }
  Key key_of(const float* record) const;
  void read_segment(size_t number, float* records) const;
  void write(const float* records, size_t count, const Address* addresses);
  void occupy(Address address) noexcept;
  size_t writable();
  size_t sparse_segment();
  void fill_gaps(size_t target, size_t source, const Moved& moved);
  void trim();

  std::vector<std::unique_ptr<ScratchFolder>> folders_;
  std::vector<std::unique_ptr<File>> files_;
  std::vector<Segment> segments_;
  std::vector<bool> alive_;   // By address.
  std::vector<size_t> free_;  // Segments without a live record. It has room for them all.
  size_t width_, segment_records_, active_ = kNone, hand_ = 0;
  size_t live_ = 0, written_ = 0, credit_ = 0;
  bool full_ = false;
};

}  // namespace pentad
