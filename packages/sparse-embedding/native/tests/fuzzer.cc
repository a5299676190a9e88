// Alters checkpoints at random. As they are, the reader must refuse them. With their checksums
// mended, which takes a change past the framing, it may also accept them, and the table must work.
#include "tests/fixture.h"

namespace pentad {
namespace {

constexpr size_t kPreamble = 12, kFrame = 8, kChecksum = 4;

uint32_t word_at(const std::string& bytes, size_t offset) {
  uint32_t word;
  std::memcpy(&word, &bytes[offset], sizeof(word));
  return word;
}

// Where each block that lies within the file starts, and where the last one ends.
std::vector<size_t> block_bounds(const std::string& bytes) {
  std::vector<size_t> bounds{kPreamble};
  while (bounds.back() + kFrame <= bytes.size()) {
    const size_t end = bounds.back() + kFrame + word_at(bytes, bounds.back() + 4) + kChecksum;
    if (end > bytes.size()) break;
    bounds.push_back(end);
  }
  return bounds;
}

void mend_checksums(std::string& bytes) {
  const std::vector<size_t> bounds = block_bounds(bytes);
  uint32_t crc = 0;
  for (size_t k = 1; k < bounds.size(); ++k) {
    crc = crc32c(crc, &bytes[bounds[k - 1]], bounds[k] - bounds[k - 1] - kChecksum);
    std::memcpy(&bytes[bounds[k] - kChecksum], &crc, kChecksum);
  }
}

// Picks a block and then a place in it, so that the large block of initial rows is no likelier.
void mutate(std::string& bytes, std::mt19937_64& random) {
  const std::vector<size_t> bounds = block_bounds(bytes);
  if (bounds.size() < 2) return;
  const size_t block = below(random, bounds.size());
  const size_t start = block == 0 ? 0 : bounds[block - 1], size = bounds[block] - start;
  const size_t at = start + below(random, size);
  const uint64_t extremes[] = {0, 1, 3, 5, 1 << 20, 0x7FFFFFFF, ~0ull, ~0ull >> 1, 1ull << 63};
  const uint64_t extreme = extremes[below(random, std::size(extremes))];
  switch (below(random, 8)) {
    case 0:
      return bytes.resize(below(random, 2) ? at : start);
    case 1:
      bytes.erase(start, size);
      return;
    case 2:
      bytes.insert(bounds[below(random, bounds.size())], bytes.substr(start, size));
      return;
    case 3:
      bytes.insert(at, 1 + below(random, 24), char(random()));
      return;
    case 4:
      bytes[at] ^= char(1 << below(random, 8));
      return;
    default:
      const size_t aligned = at - (at - start) % 4;
      std::memcpy(&bytes[aligned], &extreme,
                  std::min(size_t{4} << below(random, 2), bytes.size() - aligned));
  }
}

}  // namespace

void fuzz_checkpoints(size_t rounds) {
  ThreadPool pool(1);
  std::mt19937_64 random(rounds);
  Config config = tiers(2, 8, 60);
  config.dim = 1;
  config.optimizer = {OptimizerKind::kAdagrad, {0.1, 1e-7}};
  Fixture table(config, pool);
  table.train({-1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  table.train({20, 21}, {2, 5, 1});
  const std::string base = table.save(0, 1);
  table.train({1, 20, 22});

  table.remove({2, 3, 21});
  const std::string originals[] = {table.save(1, 2), base};

  size_t altered = 0, accepted = 0;
  for (size_t round = 0; round < rounds; ++round) {
    std::string files[] = {originals[0], originals[1]};
    const size_t victim = below(random, 2);
    for (size_t n = 1 + below(random, 3); n != 0; --n) mutate(files[victim], random);
    if (files[victim] == originals[victim]) continue;
    ++altered;
    const auto load = [&](bool known) {
      const auto source = [&](size_t k) {
        const int64_t checksum = word_at(originals[k], originals[k].size() - kChecksum);
        return source_of(files[k], known ? checksum : -1);
      };
      return fault_of([&] { table.load({source(0), source(1)}); });
    };
    const std::string before = table.save();
    take_largest_allocation();
    CHECK(load(true) == Fault::kDamaged && table.save() == before);
    mend_checksums(files[victim]);
    if (load(false)) {
      CHECK(table.save() == before);
    } else {
      ++accepted;
      table.train({1, 20, 21, 22, 99});
      table.update({1, 20}, 1);
      table->evict();
    }
    CHECK(take_largest_allocation() <= kLargestBlock && table->stats().memory_bytes < 1 << 20);
  }
  // Both outcomes have to occur, or half of the checks above never ran.
  CHECK(rounds < 100 || (accepted > 0 && accepted < altered));
  std::printf("%zu altered files were refused; with mended checksums, %zu loaded\n", altered,
              accepted);
}

}  // namespace pentad
