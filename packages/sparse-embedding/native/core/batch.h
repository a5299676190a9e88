// Between a batch's ids and its distinct ids: deduplication, the gather, and the gather's gradient.
#pragma once

#include <vector>

#include "core/memory.h"
#include "core/thread_pool.h"

namespace pentad {

// The distinct ids, with ids[i] == result[inverse[i]]. Their order depends on `ids` alone.
std::vector<Key> distinct(Span<const Key> ids, int32_t* inverse, ThreadPool& pool);

// Totals for the `rows` distinct ids: how often each occurs, or the sum of its `occurrences`.
void count_each(Span<const int32_t> inverse, Span<const int32_t> occurrences, size_t rows,
                int32_t* counts);
// The same for the latest of `times`, which has one for each id or one for all.
void latest_of_each(Span<const int32_t> inverse, Span<const int64_t> times, size_t rows,
                    int64_t* latest);

// How the distinct rows make up a lookup's result.
struct Layout {
  Span<const int32_t> inverse;
  size_t rows, dim;
  Span<const int64_t> splits{};  // Bag b is ids [splits[b], splits[b + 1]); empty for no pooling.
  Span<const float> weights{};   // One per id, or empty.

  size_t outputs() const { return splits.empty() ? inverse.size : splits.size - 1; }
  // Throws unless every index is in range.
  void check() const;
};

// out[b] = the sum over bag b of weights[i] * rows[inverse[i]]. Without bags, out[i] is one row.
void expand(const Layout& layout, const float* rows, float* out, ThreadPool& pool);
// The same for rows that lie apart, each at its own address.
void expand(const Layout& layout, const float* const* rows, float* out, ThreadPool& pool);

// The transpose of expand(). Each row is summed in the batch's order, whatever the thread count.
void reduce(const Layout& layout, const float* gradient, float* sums, ThreadPool& pool);

// sums[targets[k]] += factor * values[k], for distinct targets; a negative one is skipped.
void add_rows(Span<const int32_t> targets, const float* values, float factor, size_t dim,
              float* sums, ThreadPool& pool);

}  // namespace pentad
