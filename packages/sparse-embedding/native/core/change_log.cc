#include "core/change_log.h"

namespace pentad {
namespace {

// Ids that come and go would fill a log that nobody reads.
size_t longest(const HashIndex& index) { return 2 * index.size() + 65536; }

void make_distinct(std::vector<Key>& keys) {
  std::sort(keys.begin(), keys.end());
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
}

}  // namespace

std::shared_ptr<ChangeLog::Reader> ChangeLog::follow(HashIndex& index) {
  hand_out(index);
  auto reader = std::make_shared<Reader>();
  readers_.push_back(reader);
  return reader;
}

bool ChangeLog::prepare(size_t count, HashIndex& index) {
  const auto gone = [](const std::weak_ptr<Reader>& reader) { return reader.expired(); };
  readers_.erase(std::remove_if(readers_.begin(), readers_.end(), gone), readers_.end());
  if (recent_.size() > (readers_.empty() ? 0 : longest(index))) hand_out(index);
  if (!readers_.empty()) reserve_more(recent_, count);
  return !readers_.empty();
}

void ChangeLog::note_everything() noexcept {
  for (const auto& link : readers_) {
    if (const auto reader = link.lock()) *reader = Reader{{}, true};
  }
}

// If this fails halfway, some readers get the same keys again later, which does no harm.
void ChangeLog::hand_out(HashIndex& index) {
  for (const auto& link : readers_) {
    const auto reader = link.lock();
    if (!reader || reader->everything) continue;
    std::vector<Key>& keys = reader->keys;
    keys.insert(keys.end(), recent_.begin(), recent_.end());
    if (keys.size() <= 2 * longest(index)) continue;
    make_distinct(keys);
    if (keys.size() > longest(index)) *reader = Reader{{}, true};
  }
  std::vector<EntryId> ids(recent_.size());
  index.find(recent_, ids.data());
  for (EntryId id : ids) {
    if (id != kAbsent) index[id].place.logged = false;
  }
  recent_ = std::vector<Key>();
}

ChangeLog::Reader ChangeLog::take(Reader& reader, HashIndex& index) {
  hand_out(index);
  make_distinct(reader.keys);
  return std::exchange(reader, Reader{});
}

}  // namespace pentad
