#include "core/batch.h"

#include <numeric>

namespace pentad {
namespace {

constexpr size_t kIdsPerPart = 8192;  // One part's hash table then stays in the nearest caches.
constexpr size_t kMostParts = 256;
// Most of a batch's ids repeat one that is in the cache, so this spans about kLookahead misses.
constexpr size_t kFarAhead = 3 * kLookahead;

// Moves the distinct keys to the front of `keys`, in order of appearance, and returns their number.
size_t distinct_in_place(Key* keys, size_t count, int32_t* inverse) {
  size_t size = 16;
  while (size < 3 * count) size *= 2;
  std::vector<int32_t> slots(size, -1);
  int32_t found = 0;
  for (size_t i = 0; i < count; ++i) {
    const Key key = keys[i];
    size_t slot = mix(key) & (size - 1);
    // Whether an id is new cannot be predicted, so only a collision takes a branch.
    keys[found] = key;
    int32_t index;
    for (;; slot = (slot + 1) & (size - 1)) {
      const int32_t held = slots[slot], empty = held >> 31;
      index = (held & ~empty) | (found & empty);
      if (__builtin_expect(keys[index] == key, 1)) break;
    }
    slots[slot] = inverse[i] = index;
    found += index == found;
  }
  return found;
}

PENTAD_VECTORIZED uint32_t largest_of(Span<const int32_t> indices) {
  uint32_t largest = 0;
  for (int32_t index : indices) largest = std::max(largest, uint32_t(index));
  return largest;
}

inline const float* row_at(const float* rows, size_t i, size_t dim) { return rows + i * dim; }
inline const float* row_at(const float* const* rows, size_t i, size_t) { return rows[i]; }

template <typename Rows>
inline void gather(const Layout& layout, Rows rows, float* out, size_t begin, size_t end) {
  const size_t dim = layout.dim;
  const int32_t* inverse = layout.inverse.data;
  for (size_t i = begin; i < end; ++i) {
    if (i + kFarAhead < end) prefetch_row(row_at(rows, inverse[i + kFarAhead], dim), dim);
    const float* from = row_at(rows, inverse[i], dim);
    float* to = out + i * dim;
    for_lanes(dim, [=](size_t j) { to[j] = from[j]; });
  }
}

// Sums kWidth columns of a bag's rows, in registers. The first columns' pass requests whole rows.
template <size_t kWidth, typename Rows>
[[gnu::always_inline]] inline void pool_columns(const Layout& layout, Rows rows, size_t bag,
                                                size_t column, size_t last, float* out) {
  const size_t dim = layout.dim;
  const int32_t* inverse = layout.inverse.data;
  float sums[kWidth] = {};
  for (size_t i = layout.splits[bag]; i < size_t(layout.splits[bag + 1]); ++i) {
    if (column == 0 && i + kFarAhead < last) {
      prefetch_row(row_at(rows, inverse[i + kFarAhead], dim), dim);
    }
    const float* from = row_at(rows, inverse[i], dim) + column;
    const float weight = layout.weights.empty() ? 1.0f : layout.weights[i];
    for (size_t j = 0; j < kWidth; ++j) sums[j] += weight * from[j];
  }
  std::copy_n(sums, kWidth, out + bag * dim + column);
}

template <typename Rows>
[[gnu::always_inline]] inline void pool_bags(const Layout& layout, Rows rows, float* out,
                                             size_t begin, size_t end) {
  const size_t dim = layout.dim, last = layout.splits[end];
  for (size_t bag = begin; bag < end; ++bag) {
    size_t j = 0;
    for (; j + 32 <= dim; j += 32) pool_columns<32>(layout, rows, bag, j, last, out);
    for (; j + 8 <= dim; j += 8) pool_columns<8>(layout, rows, bag, j, last, out);
    for (; j < dim; ++j) pool_columns<1>(layout, rows, bag, j, last, out);
  }
}

template <typename Rows>
PENTAD_VECTORIZED void expand_range(const Layout& layout, Rows rows, float* out, size_t begin,
                                    size_t end) {
  layout.splits.empty() ? gather(layout, rows, out, begin, end)
                        : pool_bags(layout, rows, out, begin, end);
}

template <typename Rows>
void expand_rows(const Layout& layout, Rows rows, float* out, ThreadPool& pool) {
  const size_t bag_size = layout.inverse.size / std::max<size_t>(layout.outputs(), 1);
  const size_t grain = row_grain(layout.dim) / std::max<size_t>(bag_size, 1) + 1;
  pool.split(layout.outputs(), grain,
             [&](size_t begin, size_t end) { expand_range(layout, rows, out, begin, end); });
}

// Sums the rows in [first, last). `bags` gives each id's bag, or is null without pooling.
PENTAD_VECTORIZED void reduce_range(const Layout& layout, const uint32_t* bags,
                                    const float* gradient, float* sums, size_t first, size_t last) {
  constexpr size_t kBlock = 8192;
  const size_t dim = layout.dim, count = layout.inverse.size;
  const int32_t* inverse = layout.inverse.data;
  const auto source = [=](uint32_t i) { return gradient + (bags ? bags[i] : i) * dim; };
  std::fill(sums + first * dim, sums + last * dim, 0.0f);
  uint32_t mine[kBlock];
  for (size_t begin = 0; begin < count; begin += kBlock) {
    size_t taken = 0;
    for (size_t i = begin; i < std::min(count, begin + kBlock); ++i) {
      mine[taken] = i;
      taken += size_t(inverse[i]) - first < last - first;
    }
    for (size_t k = 0; k < taken; ++k) {
      if (k + kLookahead < taken) {
        prefetch_row(source(mine[k + kLookahead]), dim);
        prefetch_row(sums + inverse[mine[k + kLookahead]] * dim, dim);
      }
      const uint32_t i = mine[k];
      const float* from = source(i);
      float* to = sums + inverse[i] * dim;
      const float weight = layout.weights.empty() ? 1.0f : layout.weights[i];
      for_lanes(dim, [=](size_t j) { to[j] += weight * from[j]; });
    }
  }
}

PENTAD_VECTORIZED void add_range(const int32_t* targets, const float* values, float factor,
                                 size_t dim, float* sums, size_t begin, size_t end) {
  for (size_t k = begin; k < end; ++k) {
    if (k + kLookahead < end && targets[k + kLookahead] >= 0) {
      prefetch_row(sums + targets[k + kLookahead] * dim, dim);
    }
    if (targets[k] < 0) continue;
    const float* from = values + k * dim;
    float* to = sums + targets[k] * dim;
    for_lanes(dim, [=](size_t j) { to[j] += factor * from[j]; });
  }
}

}  // namespace

// Partitions the ids by hash, deduplicates each part alone, and maps the results back.
std::vector<Key> distinct(Span<const Key> ids, int32_t* inverse, ThreadPool& pool) {
  if (ids.size > size_t(std::numeric_limits<int32_t>::max())) {
    throw Error(Fault::kInvalid, "one call takes at most 2147483647 ids, but got " +
                                     std::to_string(ids.size) + "; split it");
  }
  const size_t parts = std::min(ids.size / kIdsPerPart + 1, kMostParts);
  if (parts == 1) {
    std::vector<Key> keys(ids.begin(), ids.end());
    keys.resize(distinct_in_place(keys.data(), ids.size, inverse));
    return keys;
  }
  const size_t grain = (ids.size + parts - 1) / parts;
  Scratch<uint8_t> part_of(ids.size);
  std::vector<uint32_t> starts(parts * parts + 1);  // By part, then by chunk of the input.
  pool.split(ids.size, grain, [&](size_t begin, size_t end) {
    uint32_t counts[kMostParts] = {};
    for (size_t i = begin; i < end; ++i) {
      const size_t part = scale_to((ids[i] * 0x9E3779B97F4A7C15ull) >> 32, parts);
      part_of[i] = part;
      ++counts[part];
    }
    for (size_t part = 0; part < parts; ++part)
      starts[part * parts + begin / grain + 1] = counts[part];
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const auto each_position = [&](auto visit) {
    pool.split(ids.size, grain, [&](size_t begin, size_t end) {
      uint32_t next[kMostParts];
      for (size_t part = 0; part < parts; ++part) next[part] = starts[part * parts + begin / grain];
      for (size_t i = begin; i < end; ++i) visit(i, part_of[i], next[part_of[i]]++);
    });
  };
  Scratch<Key> grouped(ids.size);
  Scratch<int32_t> local(ids.size);
  each_position([&](size_t i, size_t, uint32_t at) { grouped[at] = ids[i]; });
  std::vector<int32_t> bases(parts + 1);
  pool.run(parts, [&](size_t part) {
    const size_t at = starts[part * parts], count = starts[(part + 1) * parts] - at;
    bases[part + 1] = distinct_in_place(grouped.data() + at, count, local.data() + at);
  });
  std::partial_sum(bases.begin(), bases.end(), bases.begin());
  each_position([&](size_t i, size_t part, uint32_t at) { inverse[i] = bases[part] + local[at]; });
  std::vector<Key> keys;
  keys.reserve(bases.back());
  for (size_t part = 0; part < parts; ++part) {
    const Key* first = grouped.data() + starts[part * parts];
    keys.insert(keys.end(), first, first + (bases[part + 1] - bases[part]));
  }
  return keys;
}

void count_each(Span<const int32_t> inverse, Span<const int32_t> occurrences, size_t rows,
                int32_t* counts) {
  require(occurrences.empty() || occurrences.size == inverse.size, "occurrences must match ids");
  std::fill_n(counts, rows, 0);
  for (size_t i = 0; i < inverse.size; ++i) {
    counts[inverse[i]] += occurrences.empty() ? 1 : occurrences[i];
  }
}

void latest_of_each(Span<const int32_t> inverse, Span<const int64_t> times, size_t rows,
                    int64_t* latest) {
  require(times.size == 1 || times.size == inverse.size, "timestamp must broadcast to ids");
  std::fill_n(latest, rows, times.size == 1 ? times[0] : kNoTime);
  for (size_t i = 0; times.size > 1 && i < inverse.size; ++i) {
    latest[inverse[i]] = std::max(latest[inverse[i]], times[i]);
  }
}

void Layout::check() const {
  if (!inverse.empty() && largest_of(inverse) >= rows) {
    throw Error(Fault::kInvalid, "a row is out of range");
  }
  if (!weights.empty() && weights.size != inverse.size) {
    throw Error(Fault::kInvalid, "weights has " + std::to_string(weights.size) + " values for " +
                                     std::to_string(inverse.size) + " ids; give one for each");
  }
  if (!splits.empty() && (splits[0] != 0 || size_t(splits[splits.size - 1]) != inverse.size ||
                          !std::is_sorted(splits.begin(), splits.end()))) {
    throw Error(Fault::kInvalid, "the bags of ids must cover its values in order");
  }
}

void expand(const Layout& layout, const float* rows, float* out, ThreadPool& pool) {
  expand_rows(layout, rows, out, pool);
}

void expand(const Layout& layout, const float* const* rows, float* out, ThreadPool& pool) {
  expand_rows(layout, rows, out, pool);
}

void reduce(const Layout& layout, const float* gradient, float* sums, ThreadPool& pool) {
  std::vector<uint32_t> bags(layout.splits.empty() ? 0 : layout.inverse.size);
  for (size_t bag = 0; bag + 1 < layout.splits.size; ++bag) {
    std::fill(bags.begin() + layout.splits[bag], bags.begin() + layout.splits[bag + 1], bag);
  }
  const size_t tasks =
      std::min(layout.inverse.size / row_grain(layout.dim) / 2 + 1, pool.threads());
  pool.split(layout.rows, layout.rows / tasks + 1, [&](size_t first, size_t last) {
    reduce_range(layout, bags.empty() ? nullptr : bags.data(), gradient, sums, first, last);
  });
}

void add_rows(Span<const int32_t> targets, const float* values, float factor, size_t dim,
              float* sums, ThreadPool& pool) {
  pool.split(targets.size, row_grain(dim), [&](size_t begin, size_t end) {
    add_range(targets.data, values, factor, dim, sums, begin, end);
  });
}

}  // namespace pentad
