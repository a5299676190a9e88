// The whole table: against a map, when allocations fail, and from several threads.
#include <numeric>

#include "tests/fixture.h"

namespace pentad {
namespace {

Keys first_keys(size_t count, Key from = 0) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), from);
  return keys;
}

// Rows hold small whole numbers, so the map's arithmetic is exact.
void check_against_a_map(Config config, size_t range, size_t rounds, uint64_t seed) {
  ThreadPool pool(3);
  std::mt19937_64 random(seed);
  Fixture table(config, pool), empty(tiers(0, 1, 0), pool);
  Rows expected;
  std::vector<std::string> saves;
  for (size_t round = 0; round < rounds; ++round) {
    const Keys keys = random_keys(random, range / 2, range);
    Rows after = expected;
    Floats rows;
    for (Key key : keys) {
      if (after.count(key) == 0) after[key] = empty.read({key});
      rows.insert(rows.end(), after[key].begin(), after[key].end());
    }
    CHECK(table.read(keys) == rows);
    const size_t action = below(random, 6);
    if (action == 0) {
      table.remove(keys);
      for (Key key : keys) expected.erase(key);
    } else if (action == 1) {
      saves.push_back(table.save(saves.size(), saves.size() + 1));
      std::vector<Source> sources;
      for (size_t k = saves.size(); k-- != 0;) sources.push_back(source_of(saves[k]));
      Fixture copy(config, pool);
      copy.load(sources);
      CHECK(copy.rows() == expected);
    } else if (after.size() > config.capacity()) {
      CHECK(fault_of([&] { table.train(keys); }) == Fault::kExhausted);
      CHECK(fault_of([&] { table.assign(keys, 0); }) == Fault::kExhausted);
    } else if (action == 2) {
      table.assign(keys, round);
      for (Key key : keys) expected[key] = Floats(config.dim, round);
    } else {
      CHECK(table.train(keys) == rows);
      table.update(keys, 2);
      for (Key key : keys) {
        for (float& value : expected[key] = after[key]) value -= 2;
      }
    }
    const Stats stats = table->stats();
    CHECK(table.rows() == expected && size_t(stats.memory_rows) <= config.memory_rows);
    CHECK(size_t(stats.disk_rows) <= config.disk_rows);
  }
}

TEST(random_calls_on_small_tiers_match_a_map) {
  std::mt19937_64 random(0);
  for (uint64_t seed = 0; seed < 24; ++seed) {
    Config config = tiers(below(random, 3) * 3, below(random, 3) * 4, below(random, 3) * 14);
    config.fused = below(random, 2);
    config.direct_below = below(random, 9);
    config.hash_mask = below(random, 2) ? 0x3 : ~uint64_t{0};
    check_against_a_map(config, 30, 50, seed);
  }
}

TEST(random_calls_that_are_large_enough_for_threads_match_a_map) {
  check_against_a_map(tiers(0, kUnbounded, 0), 30000, 5, 1);
  check_against_a_map(tiers(500, 1000, 30000), 20000, 6, 2);
}

TEST(every_optimizer_gives_the_same_bits_in_memory_and_on_disk) {
  ThreadPool pool(2);
  for (uint32_t kind = 0; kind <= uint32_t(OptimizerKind::kFtrl); ++kind) {
    Config growing = tiers(0, kUnbounded, 0), spilling = tiers(0, 5, 100);
    growing.dim = spilling.dim = 21;
    growing.optimizer =
        spilling.optimizer = {OptimizerKind(kind), {0.5, 0.25, 0.125, 0.1, 0.1, 0.1}};
    spilling.fused = false;
    Fixture one(growing, pool), other(spilling, pool);
    std::mt19937_64 random(kind);
    for (int step = 1; step < 20; ++step) {
      const Keys keys = random_keys(random, 20, 40);
      CHECK(one.train(keys) == other.train(keys));
      one.update(keys, step);
      other.update(keys, step);
    }
    CHECK(one.rows() == other.rows());
  }
}

TEST(compaction_keeps_every_row_and_bounds_the_files) {
  ThreadPool pool(2);
  Config config = tiers(0, 50, 3000);
  config.dim = 64;
  Fixture table(config, pool);
  std::mt19937_64 random(0);
  Floats expected(3000);
  table.assign(first_keys(3000), 0);
  for (int round = 0; round < 100; ++round) {
    Keys keys;
    for (Key key = below(random, 10); key < 3000; key += 1 + below(random, 10)) keys.push_back(key);
    table.update(keys, 1);
    for (Key key : keys) --expected[key];
    CHECK(table->stats().disk_bytes < 3 * 3000 * 66 * 4);
  }
  for (const auto& [key, row] : table.rows()) CHECK(row == Floats(64, expected[key]));
}

TEST(removals_shrink_the_files_and_keep_every_other_row) {
  ThreadPool pool(2);
  Config config = tiers(0, 10, 9000);
  config.dim = 64;
  Fixture table(config, pool);
  std::mt19937_64 random(0);
  Rows expected;
  for (int round = 0; round < 12; ++round) {
    const Keys added = random_keys(random, 8000, 8000), removed = random_keys(random, 8000, 8000);
    table.assign(added, round);
    for (Key key : added) expected[key] = Floats(64, round);
    table.remove(removed);
    for (Key key : removed) expected.erase(key);
    CHECK(table.rows() == expected);
  }
  table.assign(first_keys(1000, 20000), 1);
  for (const auto& item : expected) table.remove({item.first});
  CHECK(table->stats().disk_bytes < 1500 * 66 * 4);
}

// Fails each allocation of each call in turn. A save shows all that the table holds.
TEST(a_failed_allocation_undoes_the_call) {
  ThreadPool pool(1);
  for (const Config& config : {tiers(0, kUnbounded, 0), tiers(0, 20, 500)}) {
    Fixture table(config, pool);
    table.train(first_keys(30));
    const std::string start = table.save(0, 1);
    const std::function<void()> calls[] = {
        [&] { table.train(first_keys(150, 10), {2, 1, 1}); },
        [&] { table.train(first_keys(100, 20)); },
        [&] { table.update(first_keys(60), 1); },
        [&] { table.assign(first_keys(200, 50), 5); },
        [&] { table.remove(first_keys(5)); },
        [&] { table->evict(); },
        [&] { table.save(1, 2); },
        [&] { table.load({source_of(start)}); },
    };
    for (const auto& call : calls) {
      const std::string before = table.save();
      for (long successes = 0;; ++successes) {
        fail_allocation_after(successes);
        try {
          call();
          CHECK(successes > 0);
          break;
        } catch (const std::bad_alloc&) {
          CHECK(table.save() == before);
        }
      }
      fail_allocation_after(-1);
    }
  }
}

// Each step moves all rows alike, so rows that differ would show part of a step.
TEST(readers_and_saves_see_whole_steps) {
  ThreadPool pool(3);
  const Keys keys = first_keys(5000);
  for (const Config& config : {tiers(0, kUnbounded, 0), tiers(0, 4000, 9000)}) {
    Fixture table(config, pool);
    table.assign(keys, 0);
    const auto check_level = [&](const Fixture& seen) {
      const Floats rows = seen.read(keys);
      CHECK(rows == Floats(rows.size(), rows[0]));
    };
    const std::function<void()> jobs[] = {
        [&] { table.update(keys, 1); },
        [&] { check_level(table); },
        [&] {
          table.train(first_keys(3000, 4000));
          table.remove(first_keys(2000, 5000));
        },
        [&] {
          Fixture copy(config, pool);
          copy.load({source_of(table.save(0, 1))});
          check_level(copy);
        },
    };
    std::vector<std::thread> threads;
    for (const auto& job : jobs) {
      threads.emplace_back([&job] {
        for (int round = 0; round < 8; ++round) job();
      });
    }
    for (std::thread& thread : threads) thread.join();
    CHECK(table.read(keys) == Floats(3 * keys.size(), -8));
  }
}

TEST(shards_of_a_checkpoint_add_up_to_it) {
  ThreadPool pool(1);
  Fixture table(tiers(0, kUnbounded, 0), pool);
  table.train(first_keys(300, -150));
  const std::string saved = table.save();
  Rows joined;
  for (size_t rank = 0; rank < 3; ++rank) {
    Fixture part(tiers(10, 10, 130), pool);
    part.load({source_of(saved)}, {rank, 3});
    for (const auto& item : part.rows()) CHECK(joined.insert(item).second);
  }
  CHECK(joined == table.rows());
}

}  // namespace
}  // namespace pentad
