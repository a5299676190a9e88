// The parts under the table, each against a plain way to do its job.
#include <numeric>
#include <set>

#include "core/batch.h"
#include "tests/fixture.h"

namespace pentad {
namespace {

void check_index(uint64_t hash_mask, size_t range, size_t rounds) {
  ThreadPool pool(3);
  std::mt19937_64 random(hash_mask);
  HashIndex index(5, 9, hash_mask);
  std::map<Key, EntryId> expected;
  for (size_t round = 0; round < rounds; ++round) {
    const Keys keys = random_keys(random, range / 2, range);
    std::vector<EntryId> ids(keys.size());
    index.find(keys, ids.data());
    Keys absent;
    for (size_t i = 0; i < keys.size(); ++i) {
      const auto found = expected.find(keys[i]);
      CHECK(ids[i] == (found == expected.end() ? kAbsent : found->second));
      if (ids[i] == kAbsent) {
        absent.push_back(keys[i]);
      } else if (below(random, 2)) {
        index.erase(ids[i]);
        expected.erase(found);
      }
    }
    HashIndex::Insertion insertion = index.prepare(absent, pool);
    index.insert(insertion, 0, pool);
    for (size_t i = 0; i < absent.size(); ++i) expected[absent[i]] = insertion.ids[i];
    CHECK(index.size() == expected.size() && index.end() <= range);
  }
}

TEST(the_hash_index_matches_a_map) { check_index(~uint64_t{0}, 20000, 12); }

// The masks leave one bucket for all keys, a few at the start, and a few that wrap round the end.
TEST(the_hash_index_matches_a_map_under_weak_hashes) {
  for (uint64_t mask : {0x0ull, 0x3ull, 0xF0000000F8000000ull}) check_index(mask, 200, 150);
}

TEST(a_large_buffer_is_reused_once_it_is_given_back_and_never_before) {
  ThreadPool pool(3);
  pool.run(60, [](size_t task) {
    std::vector<Scratch<uint8_t>> held;
    for (size_t k = 0; k < 3; ++k) {
      held.emplace_back(kRecycledFrom - 1 + (task + k) % 7 * 300000);
      std::fill_n(held[k].data(), held[k].size(), 3 * task + k);
    }
    for (size_t k = 0; k < 3; ++k) {
      CHECK(reinterpret_cast<uintptr_t>(held[k].data()) % 64 == 0);
      CHECK(held[k][0] == 3 * task + k && held[k][held[k].size() - 1] == 3 * task + k);
    }
  });
  Scratch<uint8_t>{kRecycledFrom}[0] = 255;
  CHECK(Scratch<uint8_t>(kRecycledFrom)[0] == 255);
  release_kept();
  CHECK(Scratch<uint8_t>(kRecycledFrom)[0] == 0);
}

TEST(an_array_keeps_its_values_and_grows_with_zeros) {
  Array<uint32_t> array;
  for (size_t size = 1, filled = 0; size < 5000000; size *= 4) {
    array.reserve(size);
    for (size_t i = 0; i < size; i += 97) CHECK(array[i] == (i < filled ? i + 1 : 0));
    for (; filled < size; ++filled) array[filled] = filled + 1;
  }
}

TEST(the_pool_runs_each_task_once_from_any_thread_and_passes_errors_on) {
  ThreadPool pool(4);
  const auto use = [&] {
    for (int round = 0; round < 100; ++round) {
      std::vector<int> runs(60);
      pool.run(6, [&](size_t i) { pool.run(10, [&](size_t j) { ++runs[10 * i + j]; }); });
      CHECK(runs == std::vector<int>(60, 1));
      const auto fail = [](size_t task) {
        if (task == 5) throw Error(Fault::kIo, "");
      };
      CHECK(fault_of([&] { pool.run(9, fail); }) == Fault::kIo);
    }
  };
  std::thread other(use);
  use();
  other.join();
}

TEST(distinct_ids_map_back_in_an_order_that_ignores_the_thread_count) {
  ThreadPool one(1), many(3);
  std::mt19937_64 random(0);
  for (size_t count : {0, 1, 100, 8191, 8192, 50000}) {
    Keys ids(count);
    for (Key& id : ids) id = Key(below(random, count / 3 + 1) << (count % 2 ? 48 : 0)) - 1;
    std::vector<int32_t> inverse(count);
    const Keys alone = distinct(ids, inverse.data(), one);
    const Keys keys = distinct(ids, inverse.data(), many);
    CHECK(keys == alone && keys.size() == std::set<Key>(ids.begin(), ids.end()).size());
    for (size_t i = 0; i < count; ++i) CHECK(keys[inverse[i]] == ids[i]);
  }
}

// Small whole numbers make every sum exact.
TEST(pooling_and_its_gradient_match_plain_loops) {
  ThreadPool pool(3);
  std::mt19937_64 random(0);
  const auto numbers = [&](size_t count) {
    Floats values(count);
    for (float& value : values) value = float(below(random, 7)) - 3;
    return values;
  };
  for (size_t dim : {1, 21, 64}) {
    const size_t rows = 500, count = 12000;
    std::vector<int32_t> inverse(count);
    for (int32_t& row : inverse) row = below(random, rows);
    std::vector<int64_t> splits{0};
    while (splits.back() < int64_t(count)) {
      splits.push_back(std::min<int64_t>(splits.back() + below(random, 5), count));
    }
    const size_t bags = splits.size() - 1;
    const Floats values = numbers(rows * dim), weights = numbers(count), back = numbers(bags * dim);
    Floats pooled(bags * dim), sums(rows * dim);
    for (size_t bag = 0; bag < bags; ++bag) {
      for (int64_t i = splits[bag]; i < splits[bag + 1]; ++i) {
        for (size_t j = 0; j < dim; ++j) {
          pooled[bag * dim + j] += weights[i] * values[inverse[i] * dim + j];
          sums[inverse[i] * dim + j] += weights[i] * back[bag * dim + j];
        }
      }
    }
    const Layout layout{inverse, rows, dim, splits, weights};
    Floats forward(pooled.size(), 9), backward(sums.size(), 9);
    expand(layout, values.data(), forward.data(), pool);
    reduce(layout, back.data(), backward.data(), pool);
    CHECK(forward == pooled && backward == sums);
  }
}

TEST(the_checksum_is_crc32c) {
  CHECK(crc32c(0, "123456789", 9) == 0xE3069283);
  CHECK(crc32c(crc32c(0, "1234", 4), "56789", 5) == 0xE3069283);
}

TEST(sequential_ids_and_multiples_spread_over_workers_within_5_percent) {
  for (size_t workers : {2, 3, 4, 64}) {
    for (uint64_t stride : {uint64_t{1}, uint64_t{workers}, uint64_t{1} << 32}) {
      std::vector<int> owned(workers);
      for (size_t i = 0; i < 10000 * workers; ++i) ++owned[owner_of(i * stride, workers)];
      for (int count : owned) CHECK(9500 <= count && count <= 10500);
    }
  }
}

TEST(tickets_add_and_scale_as_their_gradients_do) {
  ThreadPool pool(1);
  PendingGradients pending(1);
  const Floats values[] = {{1, 2}, {10, 20}};
  Floats first(PendingGradients::kTicketSize), second(first), sums(3);
  pending.push({{5, 6}, {1, 1}, values[0].data(), {}}, 2, first.data());
  pending.push({{6, 7}, {1, 1}, values[1].data(), {}}, 16, second.data());
  for (size_t i = 0; i < first.size(); ++i) first[i] += 0.5f * second[i];
  const GradientSum sum = pending.collect(first.data(), false, pool);
  sum.write(sums.data(), 1, pool);
  CHECK(sum.keys == Keys{5, 6, 7} && sums == Floats{1, 7, 10});
  pending.settle();
  CHECK(fault_of([&] { pending.collect(first.data(), false, pool); }) == Fault::kMisuse);
}

}  // namespace
}  // namespace pentad
