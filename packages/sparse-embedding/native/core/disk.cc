#include "core/disk.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace pentad {
namespace {

constexpr char kPrefix[] = "pentad-scratch-";
constexpr size_t kSmallestSegment = size_t{64} << 10;
constexpr size_t kCompactionBlock = size_t{1} << 20;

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

Disk::Segment::Segment(const std::string& path, size_t capacity)
    : alive(capacity), file(path, O_RDWR | O_CREAT | O_EXCL | O_NOATIME) {
  posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_RANDOM);
}

Disk::Segment::~Segment() { unlink(file.path().c_str()); }

Disk::Disk(const std::vector<std::string>& parents, size_t width) : width_(width) {
  for (const std::string& parent : parents) {
    folders_.push_back(std::make_unique<ScratchFolder>(parent));
  }
}

// Segments grow with the data, which keeps the number of open files small at any size.
Disk::Segment& Disk::writable() {
  if (active_ != kNone && segments_[active_]->written < segments_[active_]->alive.size()) {
    return *segments_[active_];
  }
  const size_t capacity = std::max(live_ / 16, kSmallestSegment / (stride() * sizeof(float)) + 1);
  const size_t number = std::find(segments_.begin(), segments_.end(), nullptr) - segments_.begin();
  if (number == segments_.size()) segments_.emplace_back();
  const std::string& folder = folders_[files_made_ % folders_.size()]->path();
  const std::string path = folder + "/" + std::to_string(files_made_++) + ".rows";
  segments_[number] = std::make_unique<Segment>(path, capacity);
  active_ = number;
  return *segments_[number];
}

void Disk::append(const float* records, size_t count, Address* addresses) {
  size_t done = 0;
  try {
    while (done < count) {
      Segment& segment = writable();
      const size_t run = std::min(count - done, segment.alive.size() - segment.written);
      segment.file.write(offset(segment.written), records + done * stride(),
                         run * stride() * sizeof(float));
      std::fill_n(segment.alive.begin() + segment.written, run, true);
      for (size_t k = 0; k < run; ++k)
        addresses[done++] = Address{active_} << 32 | segment.written++;
      segment.live += run;
      live_ += run;
      written_ += run;
    }
  } catch (...) {
    for (size_t k = 0; k < done; ++k) release(addresses[k]);
    if (active_ != kNone) drop_if_dead(active_);
    throw;
  }
  credit_ += count;
}

// Every record outside the page cache is asked for before any is waited for.
void Disk::read(Span<const Read> reads, size_t floats, ThreadPool& pool) const {
  constexpr size_t kGrain = 256;
  const size_t bytes = floats * sizeof(float);
  Scratch<bool> done(reads.size);
  for (const bool wait : {false, true}) {
    pool.split(reads.size, kGrain, [&](size_t begin, size_t end) {
      for (size_t k = begin; k < end; ++k) {
        if (wait && done[k]) continue;
        const File& file = segments_[reads[k].address >> 32]->file;
        const uint64_t at = offset(reads[k].address) + sizeof(Key);
        if (wait) {
          file.read(at, reads[k].values, bytes);
        } else {
          done[k] = file.read_or_request(at, reads[k].values, bytes);
        }
      }
    });
  }
}

void Disk::release(Address address) noexcept {
  Segment& segment = *segments_[address >> 32];
  segment.alive[uint32_t(address)] = false;
  --segment.live;
  --live_;
  drop_if_dead(address >> 32);
}

void Disk::drop_if_dead(size_t number) noexcept {
  if (segments_[number]->live != 0) return;
  written_ -= segments_[number]->written;
  segments_[number].reset();
  if (active_ == number) active_ = kNone;
  if (draining_ == number) draining_ = kNone;
}

size_t Disk::emptiest() const {
  size_t best = kNone;
  double least = 0.5;
  for (size_t number = 0; number < segments_.size(); ++number) {
    if (!segments_[number] || number == active_) continue;
    const double share = double(segments_[number]->live) / double(segments_[number]->written);
    if (share > least) continue;
    least = share;
    best = number;
  }
  return best;
}

void Disk::compact(const Moved& moved) {
  const size_t block = kCompactionBlock / (stride() * sizeof(float)) + 1;
  // At least half of what is scanned is dead, so this frees more than was written.
  for (size_t budget = 4 * credit_ + block; budget >= block && written_ > 2 * live_;) {
    if (draining_ == kNone && (draining_ = emptiest()) == kNone) break;
    Segment& segment = *segments_[draining_];
    const size_t first = segment.compacted, count = std::min(block, segment.written - first);
    Scratch<float> records(count * stride());
    segment.file.read(offset(first), records.data(), records.size() * sizeof(float));
    std::vector<Key> keys;
    std::vector<Address> from;
    for (size_t k = 0; k < count; ++k) {
      if (!segment.alive[first + k]) continue;
      float* record = &records[keys.size() * stride()];
      std::memmove(record, &records[k * stride()], stride() * sizeof(float));
      std::memcpy(&keys.emplace_back(), record, sizeof(Key));
      from.push_back(Address{draining_} << 32 | (first + k));
    }
    std::vector<Address> to(keys.size());
    append(records.data(), keys.size(), to.data());
    moved(keys, to);
    segment.compacted += count;
    for (Address address : from) release(address);
    budget -= count;
  }
  credit_ = 0;
}

}  // namespace pentad
