// The kernels over a range of rows. This file is compiled once for each instruction set, with
// INSTRUCTION_SET as the name of its namespace.
#include <cstdlib>

#include "simd.h"

namespace {

// Sums move from float32 lanes to a double after so many classes, which bounds their error.
constexpr int64_t kBlock = 64 * kLanes;

// One row of logits and its target. Unless `kByClass`, the target is labels and even smoothing.
template <PentadType kType, bool kByClass>
struct Row {
  const PentadRows all;  // a copy, which no store can alias
  const int64_t index;
  float share = 1;

  INLINE Floats Logits(int64_t c, int count) const {
    Floats x = Load(kType, all.logits, index * all.logits_stride + c, count);
    if (count < kLanes) x = FirstLanes(count) ? x : Splat(-kInfinity);
    return kByClass && all.padding ? (IsPadding(c, count) ? Splat(-kInfinity) : x) : x;
  }

  INLINE Mask IsPadding(int64_t c, int count) const {
    return __builtin_convertvector(Read<Bytes>(all.padding, c, count), Mask) != 0;
  }

  // The target's weights that do not come from labels.
  INLINE Floats Weights(int64_t c, int count) const {
    Floats weights = Splat(static_cast<float>(all.spread) * share);
    if (kByClass && all.class_spread) weights *= Read<Floats>(all.class_spread, c, count);
    if (kByClass && all.dense) {
      Floats dense = Load(all.dense_type, all.dense, index * all.dense_stride + c, count);
      if (all.weight) dense *= Read<Floats>(all.weight, c, count);
      weights += dense * static_cast<float>(all.kept);
    }
    return weights;
  }

  // Calls `visit(class, weight)` for each label that lies among these classes.
  template <typename Visit>
  INLINE void Labels(Visit visit) const {
    for (int64_t at = index * all.labels_per_row; at < (index + 1) * all.labels_per_row; ++at) {
      if (all.labels[at] == all.ignore_index) continue;
      const int64_t c = all.labels[at] - all.first_class;
      if (c < 0 || c >= all.classes) continue;
      float weight = static_cast<float>(all.kept) * (all.shares ? all.shares[at] : 1);
      visit(c, all.weight ? weight * all.weight[c] : weight);
    }
  }

  // Sets `share`. Returns the position of a label that is out of range, if there is one.
  INLINE int64_t CheckLabels() {
    float real = 0, skipped = 0;
    bool skips = false;
    for (int64_t at = index * all.labels_per_row; at < (index + 1) * all.labels_per_row; ++at) {
      const int64_t label = all.labels[at];
      const bool skip = label == all.ignore_index;
      if (!skip && (label < 0 || label >= all.classes)) return at;
      (skip ? skipped : real) += all.shares ? all.shares[at] : 1;
      skips |= skip;
    }
    if (skips) share = real == 0 ? 0 : real / (real + skipped);
    return kPentadDone;
  }

  INLINE void Sums(bool has_next) const {
    float* statistics = all.statistics + index * kStatistics;
    if (share == 0) {
      std::memset(statistics, 0, kStatistics * sizeof(float));
      return;
    }
    Floats tops = Splat(-kInfinity);
    Sweep(0, all.classes, [&](int64_t c, int count) INLINED {
      const Floats x = Logits(c, count);
      tops = x > tops ? x : tops;
    });
    const float top = Max(tops);

    // The next row comes from memory while this one, now in cache, keeps the core busy.
    constexpr int size = kType == kFloat32 ? 4 : 2;
    const char* next = static_cast<const char*>(all.logits);
    next += (index + has_next) * all.logits_stride * size;
    double total = 0, dot = 0, mass = 0;
    for (int64_t begin = 0; begin < all.classes; begin += kBlock) {
      Floats totals{}, dots{}, masses{};
      const int64_t end = begin + kBlock < all.classes ? begin + kBlock : all.classes;
      Sweep(begin, end, [&](int64_t c, int count) INLINED {
        __builtin_prefetch(next + c * size, 0, 2);
        const Floats x = Logits(c, count) - top;
        totals += Exp(x);
        Floats weights = Weights(c, count);
        if (count < kLanes) weights = FirstLanes(count) ? weights : Floats{};
        dots += kByClass || count < kLanes ? (weights == 0 ? Floats{} : weights * x) : weights * x;
        if (kByClass) masses += weights;
      });
      total += Sum(totals);
      if (kByClass || all.spread != 0) dot += Sum(dots);
      if (kByClass) mass += Sum(masses);
    }
    if (!kByClass) mass = all.spread * share * all.classes;

    float count = share;
    Labels([&](int64_t c, float weight) INLINED {
      if (weight != 0) dot += static_cast<double>(weight) * (Logits(c, 1)[0] - top);
      mass += weight;
      if (all.weight && !all.shares) count = all.weight[c];
    });
    const double log_sum = __builtin_log(total);
    statistics[kLoss] = static_cast<float>(mass * log_sum - dot);
    statistics[kCount] = count;
    statistics[kShare] = share;
    statistics[kMass] = static_cast<float>(mass);
    statistics[kTop] = top;
    statistics[kLogSum] = static_cast<float>(log_sum);
  }

  // Half-precision rows pass through `scratch`, so that a label's term joins before any rounding.
  INLINE void Gradient(float* scratch) {
    const float* statistics = all.statistics + index * kStatistics;
    constexpr int size = kType == kFloat32 ? 4 : 2;
    char* out = static_cast<char*>(all.out) + index * all.out_stride * size;
    share = statistics[kShare];
    if (share == 0) {
      std::memset(out, 0, all.classes * size);
      return;
    }
    float* wide = kType == kFloat32 ? reinterpret_cast<float*>(out) : scratch;
    const float given = all.upstream[index * all.upstream_stride];
    const float upstream = static_cast<float>(given * all.factor), top = statistics[kTop];
    const float scale = upstream * statistics[kMass] * __builtin_expf(-statistics[kLogSum]);
    Sweep(0, all.classes, [&](int64_t c, int count) INLINED {
      Floats gradient = Exp(Logits(c, count) - top) * scale - Weights(c, count) * upstream;
      if (kByClass && all.padding) gradient = IsPadding(c, count) ? Floats{} : gradient;
      Store(kFloat32, wide, c, count, gradient);
    });
    Labels([&](int64_t c, float weight) INLINED {
      if (!all.padding || !all.padding[c]) wide[c] -= weight * upstream;
    });
    if (kType == kFloat32) return;
    Sweep(0, all.classes, [&](int64_t c, int count) INLINED {
      Store(kType, out, c, count, Load(kFloat32, wide, c, count));
    });
  }
};

template <PentadType kType, bool kByClass>
int64_t Run(const PentadRows& rows, bool gradient, int64_t begin, int64_t end) {
  if (!gradient) {
    for (int64_t index = begin; index < end; ++index) {
      Row<kType, kByClass> row{rows, index};
      if (const int64_t fault = row.CheckLabels(); fault != kPentadDone) return fault;
      row.Sums(index + 1 < end);
    }
    return kPentadDone;
  }
  float* scratch = nullptr;
  if (kType != kFloat32) {
    scratch = static_cast<float*>(std::malloc(rows.classes * sizeof(float)));
    if (!scratch) return kPentadOutOfMemory;
  }
  for (int64_t index = begin; index < end; ++index) {
    Row<kType, kByClass>{rows, index}.Gradient(scratch);
  }
  std::free(scratch);
  return kPentadDone;
}

template <PentadType kType>
int64_t Run(const PentadRows& rows, bool gradient, int64_t begin, int64_t end) {
  const bool by_class = rows.dense || rows.class_spread || rows.padding;
  return (by_class ? Run<kType, true> : Run<kType, false>)(rows, gradient, begin, end);
}

}  // namespace

namespace INSTRUCTION_SET {

int64_t RunRows(const PentadRows& rows, bool gradient, int64_t begin, int64_t end) {
  if (rows.logits_type == kFloat32) return Run<kFloat32>(rows, gradient, begin, end);
  if (rows.logits_type == kBFloat16) return Run<kBFloat16>(rows, gradient, begin, end);
  return Run<kFloat16>(rows, gradient, begin, end);
}

}  // namespace INSTRUCTION_SET
