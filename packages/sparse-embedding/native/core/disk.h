// The disk tier: records appended to scratch files, which compaction keeps at least half live.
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

 private:
  int process_;
  std::string path_;
  std::unique_ptr<File> lock_;
};

class Disk {
 public:
  // A segment's number in the high half, and a record's number within it in the low half.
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

  size_t size() const { return live_; }
  size_t bytes() const { return written_ * stride() * sizeof(float); }

 private:
  struct Segment {
    Segment(const std::string& path, size_t capacity);
    ~Segment();

    std::vector<bool> alive;
    File file;
    size_t written = 0, live = 0, compacted = 0;
  };
  static constexpr size_t kNone = ~size_t{0};

  Segment& writable();
  void drop_if_dead(size_t number) noexcept;
  size_t emptiest() const;
  uint64_t offset(Address address) const { return uint32_t(address) * stride() * sizeof(float); }

  std::vector<std::unique_ptr<ScratchFolder>> folders_;
  std::vector<std::unique_ptr<Segment>> segments_;
  size_t width_, active_ = kNone, draining_ = kNone;
  size_t live_ = 0, written_ = 0, files_made_ = 0, credit_ = 0;
};

}  // namespace pentad
