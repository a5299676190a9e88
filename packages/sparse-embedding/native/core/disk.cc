#include "core/disk.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "core/hash_index.h"

namespace pentad {
namespace {

constexpr char kPrefix[] = "pentad-scratch-";
constexpr size_t kSegmentBytes = size_t{128} << 10;
constexpr size_t kSegmentsCompared = 64;

template <typename Visit>
void each_name(int parent, const char* folder, Visit visit) noexcept {
  const int descriptor = openat(parent, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  DIR* listing = fdopendir(descriptor);
  if (listing == nullptr) {
    close(descriptor);
    return;
  }
  while (const dirent* item = readdir(listing)) visit(descriptor, item->d_name);
  closedir(listing);
}

void delete_folder(int parent, const char* folder) noexcept {
  each_name(parent, folder, [](int inside, const char* name) { unlinkat(inside, name, 0); });
  unlinkat(parent, folder, AT_REMOVEDIR);
}

void delete_abandoned(const std::string& parent, const std::string& prefix) {
  each_name(AT_FDCWD, parent.c_str(), [&](int inside, const char* name) {
    if (std::strncmp(name, prefix.c_str(), prefix.size()) != 0) return;
    const int folder = openat(inside, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0) return;
    if (flock(folder, LOCK_EX | LOCK_NB) == 0) delete_folder(inside, name);
    close(folder);
  });
}

// Folders are named for their machine, since a lock may not reach across a network file system.
std::string machine_prefix() {
  char host[65] = {};
  gethostname(host, sizeof(host) - 1);
  std::replace(host, host + sizeof(host), '/', '_');
  return std::string(kPrefix) + host + "-";
}

}  // namespace

ScratchFolder::ScratchFolder(const std::string& parent) : process_(getpid()) {
  const std::string prefix = machine_prefix();
  delete_abandoned(parent, prefix);
  // It takes its final name only once locked, or another table could take it for abandoned.
  std::string draft = parent + "/.pentad-XXXXXX";
  if (mkdtemp(draft.data()) == nullptr) fail_io("make a folder in", parent);
  try {
    lock_ = std::make_unique<File>(draft, O_RDONLY | O_DIRECTORY);
    flock(lock_->descriptor(), LOCK_EX);
    path_ = parent + "/" + prefix + std::to_string(getpid()) + "-" + draft.substr(draft.size() - 6);
    if (std::rename(draft.c_str(), path_.c_str()) != 0) fail_io("make a folder in", parent);
  } catch (...) {
    rmdir(draft.c_str());
    throw;
  }
}

// A forked child that exits must leave its parent's files alone.
ScratchFolder::~ScratchFolder() {
  if (getpid() == process_) delete_folder(AT_FDCWD, path_.c_str());
}

void ScratchFolder::check_process() const {
  if (getpid() == process_) return;
  throw Error(Fault::kMisuse,
              "a forked process cannot use its parent's disk tier. Start processes with 'spawn'");
}

Disk::Disk(const std::vector<std::string>& parents, size_t width)
    : width_(width), segment_records_(kSegmentBytes / record_bytes() + 1) {
  for (const std::string& parent : parents) {
    folders_.push_back(std::make_unique<ScratchFolder>(parent));
    files_.push_back(std::make_unique<File>(folders_.back()->path() + "/log.rows",
                                            O_RDWR | O_CREAT | O_EXCL | O_NOATIME));
    posix_fadvise(files_.back()->descriptor(), 0, 0, POSIX_FADV_RANDOM);
  }
}

Key Disk::key_of(const float* record) const {
  Key key;
  std::memcpy(&key, record, sizeof(key));
  return key;
}

void Disk::read_segment(size_t number, float* records) const {
  file(number).read(offset(number, 0), records, segments_[number].written * record_bytes());
}

size_t Disk::writable() {
  if (active_ != kNone && segments_[active_].written < segment_records_) return active_;
  if (free_.empty()) {
    if ((segments_.size() + 1) * segment_records_ >> Place::kAtBits != 0) {
      throw Error(Fault::kExhausted, "the disk tier's files cannot hold more records; add workers");
    }
    reserve_more(free_, segments_.size() + 1);
    alive_.resize((segments_.size() + 1) * segment_records_);
    segments_.emplace_back();
    return active_ = segments_.size() - 1;
  }
  active_ = free_.back();
  free_.pop_back();
  return active_;
}

void Disk::occupy(Address address) noexcept {
  Segment& segment = segments_[address / segment_records_];
  if (address % segment_records_ == segment.written) ++segment.written, ++written_;
  alive_[address] = true;
  ++segment.live;
  ++live_;
}

// Segments that follow each other in a file get one write, so that the page cache can hold them in
// large pages, which later reads find sooner.
void Disk::write(const float* records, size_t count, const Address* addresses) {
  for (size_t first = 0, end; first < count; first = end) {
    const size_t number = addresses[first] / segment_records_;
    const size_t record = addresses[first] % segment_records_;
    end = first + segment_records_ - record;
    while (end < count && files_.size() == 1 && addresses[end] == addresses[end - 1] + 1) {
      end += segment_records_;
    }
    try {
      file(number).write(offset(number, record), records + first * stride(),
                         (std::min(end, count) - first) * record_bytes());
    } catch (const Error& error) {
      full_ = error.fault() == Fault::kExhausted;
      throw;
    }
  }
}

void Disk::append(const float* records, size_t count, Address* addresses) {
  folders_[0]->check_process();
  const size_t resumed = active_;
  const uint32_t held = resumed == kNone ? 0 : segments_[resumed].written;
  size_t done = 0;
  try {
    while (done < count) {
      const size_t number = writable(), first = segments_[number].written;
      const size_t run = std::min(count - done, segment_records_ - first);
      const Address start = number * segment_records_ + first;
      std::fill_n(alive_.begin() + start, run, true);
      std::iota(addresses + done, addresses + done + run, start);
      segments_[number].written += run;
      segments_[number].live += run;
      live_ += run;
      written_ += run;
      done += run;
    }
    write(records, count, addresses);
  } catch (...) {
    // Backwards, so that the segments are taken in the same order next time, and leave no hole.
    while (done != 0) release(addresses[--done]);
    if (held != 0) {
      written_ -= std::exchange(segments_[resumed].written, held) - held;
      active_ = resumed;
    }
    throw;
  }
  credit_ += count;
}

// Every record outside the page cache is asked for before any is waited for.
void Disk::read(Span<const Read> reads, size_t floats, ThreadPool& pool) const {
  constexpr size_t kGrain = 256;
  folders_[0]->check_process();
  const size_t bytes = floats * sizeof(float);
  Scratch<bool> done(reads.size);
  for (const bool wait : {false, true}) {
    pool.split(reads.size, kGrain, [&](size_t begin, size_t end) {
      for (size_t k = begin; k < end; ++k) {
        if (wait && done[k]) continue;
        const size_t number = reads[k].address / segment_records_;
        const uint64_t at = offset(number, reads[k].address % segment_records_) + sizeof(Key);
        if (wait) {
          file(number).read(at, reads[k].values, bytes);
        } else {
          done[k] = file(number).read_or_request(at, reads[k].values, bytes);
        }
      }
    });
  }
}

void Disk::release(Address address) noexcept {
  const size_t number = address / segment_records_;
  Segment& segment = segments_[number];
  alive_[address] = false;
  --live_;
  if (--segment.live != 0) return;
  written_ -= std::exchange(segment.written, 0);
  free_.push_back(number);
  if (active_ == number) active_ = kNone;
}

// The emptiest of the next few segments that are at most half live.
size_t Disk::sparse_segment() {
  size_t best = kNone;
  for (size_t passed = 0; passed < segments_.size(); ++passed) {
    if (best != kNone && passed >= kSegmentsCompared) break;
    hand_ = hand_ + 1 < segments_.size() ? hand_ + 1 : 0;
    const Segment& segment = segments_[hand_];
    if (hand_ == active_ || segment.live == 0 || 2 * segment.live > segment.written) continue;
    if (best == kNone || segment.live < segments_[best].live) best = hand_;
  }
  return best;
}

void Disk::compact(const Moved& moved) {
  // At least half of what is scanned is dead, so this frees more than was written.
  for (size_t scanned = 0; scanned <= 4 * credit_ && written_ > 2 * live_;) {
    const size_t number = sparse_segment();
    if (number == kNone) break;
    const size_t count = segments_[number].written;
    Scratch<float> records(count * stride());
    read_segment(number, records.data());
    std::vector<Key> keys;
    std::vector<Address> from;
    for (size_t k = 0; k < count; ++k) {
      if (!alive_[number * segment_records_ + k]) continue;
      float* record = &records[keys.size() * stride()];
      std::memmove(record, &records[k * stride()], record_bytes());
      keys.push_back(key_of(record));
      from.push_back(number * segment_records_ + k);
    }
    std::vector<Address> to(keys.size());
    append(records.data(), keys.size(), to.data());
    credit_ -= keys.size();
    moved(keys, to);
    for (Address address : from) release(address);
    scanned += count;
  }
  credit_ = 0;
}

// The target's own records are written back as they were, so a write that fails harms none.
void Disk::fill_gaps(size_t target, size_t source, const Moved& moved) {
  Scratch<float> records(segment_records_ * stride()), incoming(segment_records_ * stride());
  read_segment(target, records.data());
  read_segment(source, incoming.data());
  std::vector<Key> keys;
  std::vector<Address> from, to;
  size_t end = 0;
  for (size_t k = segments_[source].written; k-- != 0;) {
    if (!alive_[source * segment_records_ + k]) continue;
    while (end < segment_records_ && alive_[target * segment_records_ + end]) ++end;
    if (end == segment_records_) break;
    copy_floats(&records[end * stride()], &incoming[k * stride()], stride());
    keys.push_back(key_of(&incoming[k * stride()]));
    from.push_back(source * segment_records_ + k);
    to.push_back(target * segment_records_ + end++);
  }
  file(target).write(offset(target, 0), records.data(), end * record_bytes());
  for (Address address : to) occupy(address);
  moved(keys, to);
  for (Address address : from) release(address);
}

// Cuts off all that follows the last live record.
void Disk::trim() {
  while (!segments_.empty() && segments_.back().live == 0) segments_.pop_back();
  alive_.resize(segments_.size() * segment_records_);
  free_.clear();
  active_ = segments_.empty() ? kNone : segments_.size() - 1;
  if (active_ != kNone) {
    uint32_t& written = segments_.back().written;
    for (; !alive_[active_ * segment_records_ + written - 1]; --written) --written_;
  }
  for (size_t number = segments_.size(); number-- != 0;) {
    if (segments_[number].live == 0) free_.push_back(number);
  }
  for (size_t turn = 0; turn < files_.size(); ++turn) {
    const size_t back = turn + 1, number = segments_.size() - back;
    if (back > segments_.size()) {
      files_[turn]->truncate(0);
    } else {
      file(number).truncate(offset(number, segments_[number].written));
    }
  }
}

bool Disk::shrink(const Moved& moved) {
  folders_[0]->check_process();
  const size_t before = segments_.size(), dead = written_ - live_;
  // trim() lists the free segments anew, whether or not all the moves succeed.
  free_.clear();
  try {
    for (size_t target = 0, end = segments_.size(); target + 1 < end;) {
      if (segments_[end - 1].live == 0) {
        --end;
      } else if (segments_[target].live == segment_records_) {
        ++target;
      } else {
        fill_gaps(target, end - 1, moved);
      }
    }
  } catch (...) {
    trim();
    // Where even writing in place needs space, the free segments are all that can be given back.
    for (size_t number : free_) {
      fallocate(file(number).descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                offset(number, 0), segment_records_ * record_bytes());
    }
    throw;
  }
  trim();
  return segments_.size() < before || written_ - live_ < dead;
}

}  // namespace pentad
