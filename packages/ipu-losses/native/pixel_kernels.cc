// The kernels over a range of tiles. Like the row kernels, it is compiled for each instruction set.
#include <cstdlib>

#include "pixels.h"
#include "simd.h"

namespace {

typedef int64_t Longs __attribute__((vector_size(8 * kLanes)));

// Interpolation and rounding take a probability a little beyond [0, 1].
constexpr float kSlack = 1e-2f;
constexpr int kVectors = kTile / kLanes;

template <PentadType kType, bool kSoftmax, bool kLabels>
struct Tile {
  const PentadPixels all;  // a copy, which no store can alias
  const int64_t image, first, size;
  Floats* const scratch;  // [classes, kVectors]
  Floats labels[kVectors];
  Floats kept[kVectors];  // 0 at a pixel that is ignored, or past the end; else 1
  Floats bad;             // above 0 where the target is out of range

  template <typename Body>
  INLINE void Each(Body body) const {
    Sweep(0, size, [&](int64_t at, int count) INLINED { body(at / kLanes, count); });
  }

  INLINE int64_t Place(int64_t c, int64_t v) const {
    return (image * all.classes + c) * all.pixels + first + v * kLanes;
  }

  INLINE Floats Logits(int64_t c, int64_t v, int count) const {
    return Load(kType, all.logits, Place(c, v), count);
  }

  INLINE Floats Target(int64_t c, int64_t v, int count) const {
    if (kLabels) return labels[v] == static_cast<float>(c) ? Splat(1) : Floats{};
    if (all.dense) return Read<Floats>(all.dense, Place(c, v), count);
    const Bytes bytes = Read<Bytes>(all.bytes, Place(c, v), count);
    return __builtin_convertvector(__builtin_convertvector(bytes, Mask), Floats);
  }

  INLINE Floats Counts(Floats target, int64_t v) const {
    if (kLabels) return kept[v];
    return target == static_cast<float>(all.ignore_value) ? Floats{} : kept[v];
  }

  INLINE void ReadPixels() {
    Each([&](int64_t v, int count) INLINED {
      kept[v] = FirstLanes(count) ? Splat(1) : Floats{};
      if (!kLabels) return;
      Longs wide{};
      std::memcpy(&wide, all.labels + image * all.pixels + first + v * kLanes, 8 * count);
      // In halves, since few instruction sets compare 64-bit lanes well.
      const Words low = __builtin_convertvector(wide, Words);
      const Words high = __builtin_convertvector(wide >> 32, Words);
      const Words differs = (low ^ static_cast<uint32_t>(all.ignore_index)) |
                            (high ^ static_cast<uint32_t>(all.ignore_index >> 32));
      kept[v] = differs == 0 ? Floats{} : kept[v];
      const Words label = high == 0 ? low : ~Words{};
      bad += label < static_cast<uint32_t>(all.classes) ? Floats{} : kept[v];
      labels[v] = __builtin_convertvector((Mask)low, Floats);
    });
    // The classes of a softmax stand or fall together.
    for (int64_t c = 0; kSoftmax && !kLabels && c < all.classes; ++c) {
      Each([&](int64_t v, int count) INLINED { kept[v] = Counts(Target(c, v, count), v); });
    }
  }

  // Leaves each class's exponentials in `scratch`, and what normalises them in `scales`.
  INLINE void Softmax(Floats* scales) const {
    Floats tops[kVectors];
    Each([&](int64_t v, int) INLINED { tops[v] = Splat(-kInfinity), scales[v] = Floats{}; });
    for (int64_t c = 0; c < all.classes; ++c) {
      Each([&](int64_t v, int count) INLINED {
        const Floats x = scratch[c * kVectors + v] = Logits(c, v, count);
        tops[v] = x > tops[v] ? x : tops[v];
      });
    }
    for (int64_t c = 0; c < all.classes; ++c) {
      Floats* row = scratch + c * kVectors;
      Each([&](int64_t v, int) INLINED { scales[v] += row[v] = Exp(row[v] - tops[v]); });
    }
    Each([&](int64_t v, int) INLINED { scales[v] = 1.0f / scales[v]; });
  }

  // Calls `body(v, count, probability, target, counts)`. Both are 0 where a logit does not count.
  template <typename Body>
  INLINE void Class(int64_t c, const Floats* scales, Body body) const {
    Each([&](int64_t v, int count) INLINED {
      Floats p;
      if (kSoftmax) {
        p = scratch[c * kVectors + v] * scales[v];
      } else {
        const Floats x = Logits(c, v, count), e = Exp(x < 0 ? x : -x);
        p = (x < 0 ? e : Splat(1)) / (1.0f + e);
      }
      const Floats target = Target(c, v, count);
      const Floats counts = Counts(target, v);
      body(v, count, counts == 0 ? Floats{} : p, counts * target, counts);
    });
  }

  INLINE void Sums(const Floats* scales, float* sums) {
    for (int64_t c = 0; c < all.classes; ++c) {
      Floats both{}, predicted{}, actual{}, counted{}, furthest{};
      Class(c, scales, [&](int64_t, int, Floats p, Floats t, Floats counts) INLINED {
        both += p * t, predicted += p, actual += t, counted += counts;
        const Floats off = (t - 0.5f) * (t - 0.5f);
        furthest = off > furthest ? off : furthest;
      });
      bad += furthest > (0.5f + kSlack) * (0.5f + kSlack) ? Splat(1) : Floats{};
      sums[kBoth * all.classes + c] = Sum(both);
      sums[kPredicted * all.classes + c] = Sum(predicted);
      sums[kActual * all.classes + c] = Sum(actual);
      sums[kCounted * all.classes + c] = Sum(counted);
    }
  }

  INLINE void Gradient(const Floats* scales) const {
    const float* for_both = all.upstream + (image * kSums + kBoth) * all.classes;
    const float* for_predicted = all.upstream + (image * kSums + kPredicted) * all.classes;
    Floats means[kVectors];
    Each([&](int64_t v, int) INLINED { means[v] = Floats{}; });
    for (int64_t c = 0; kSoftmax && c < all.classes; ++c) {
      const float a = for_both[c], b = for_predicted[c];
      Class(c, scales, [&](int64_t v, int, Floats p, Floats t, Floats) INLINED {
        means[v] += p * (a * t + b);
      });
    }
    for (int64_t c = 0; c < all.classes; ++c) {
      const float a = for_both[c], b = for_predicted[c];
      Class(c, scales, [&](int64_t v, int count, Floats p, Floats t, Floats) INLINED {
        const Floats slope = a * t + b;
        Store(kType, all.out, Place(c, v), count, p * (slope - (kSoftmax ? means[v] : p * slope)));
      });
    }
  }
};

template <PentadType kType, bool kSoftmax, bool kLabels>
int64_t Run(const PentadPixels& all, bool gradient, int64_t begin, int64_t end) {
  const int64_t tiles = (all.pixels + kTile - 1) / kTile, rows = kSoftmax ? all.classes : 1;
  Floats* scratch = static_cast<Floats*>(std::aligned_alloc(sizeof(Floats), rows * kTile * 4));
  if (!scratch) return kPentadOutOfMemory;
  Floats bad{};
  for (int64_t index = begin; index < end; ++index) {
    const int64_t first = index % tiles * kTile, left = all.pixels - first;
    Tile<kType, kSoftmax, kLabels> tile{
        all, index / tiles, first, left < kTile ? left : kTile, scratch, {}, {}, {}};
    Floats scales[kVectors];
    tile.ReadPixels();
    if (kSoftmax) tile.Softmax(scales);
    if (gradient) {
      tile.Gradient(scales);
    } else {
      tile.Sums(scales, all.sums + index * kSums * all.classes);
    }
    bad += tile.bad;
  }
  std::free(scratch);
  return Max(bad) > 0 ? kPentadBadTarget : kPentadDone;
}

template <PentadType kType>
int64_t Run(const PentadPixels& all, bool gradient, int64_t begin, int64_t end) {
  const auto by_labels = all.softmax ? Run<kType, true, true> : Run<kType, false, true>;
  const auto by_mask = all.softmax ? Run<kType, true, false> : Run<kType, false, false>;
  return (all.labels ? by_labels : by_mask)(all, gradient, begin, end);
}

}  // namespace

namespace INSTRUCTION_SET {

int64_t RunTiles(const PentadPixels& all, bool gradient, int64_t begin, int64_t end) {
  if (all.logits_type == kFloat32) return Run<kFloat32>(all, gradient, begin, end);
  if (all.logits_type == kBFloat16) return Run<kBFloat16>(all, gradient, begin, end);
  return Run<kFloat16>(all, gradient, begin, end);
}

}  // namespace INSTRUCTION_SET
