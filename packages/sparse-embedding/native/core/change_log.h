// The ids whose rows have changed or gone, for feeds that keep a server up to date. Its cost
// follows the changes, and it shares nothing with incremental checkpoints.
#pragma once

#include <memory>
#include <vector>

#include "core/hash_index.h"

namespace pentad {

class ChangeLog {
 public:
  // What one feed has yet to send. The log forgets it when its owner does.
  struct Reader {
    std::vector<Key> keys;
    bool everything = false;  // The table was replaced, or sending it whole is now cheaper.
  };

  std::shared_ptr<Reader> follow(HashIndex& index);
  // Makes sure that `count` notes cannot fail. False if there is no reader to make them for.
  bool prepare(size_t count, HashIndex& index);
  void note(Entry& entry) noexcept {
    if (entry.place.logged) return;
    entry.place.logged = true;
    recent_.push_back(entry.key);
  }
  void note_everything() noexcept;
  // Empties `reader`. The keys are distinct.
  Reader take(Reader& reader, HashIndex& index);

 private:
  void hand_out(HashIndex& index);

  std::vector<std::weak_ptr<Reader>> readers_;
  std::vector<Key> recent_;  // Their entries have the `logged` bit.
};

}  // namespace pentad
