// The C interface of the pixel kernels, for the overlap losses. `_overlap/sums.py` defines what
// they compute.
#pragma once

#include "rows.h"

// A thread takes so many pixels of one image at a time, with all their classes.
constexpr int64_t kTile = 512;

// The sums of a tile and class: probability times target, probability, target, and what counts.
enum PentadSum { kBoth, kPredicted, kActual, kCounted, kSums };

// Every array is contiguous, and every field is 8 bytes wide.
struct PentadPixels {
  int64_t images, classes, pixels;
  const void* logits;  // [images, classes, pixels]
  PentadType logits_type;
  int64_t softmax;  // over the classes; else each has a sigmoid

  // One of these three is the target. The others are null.
  const int64_t* labels;  // [images, pixels]
  const float* dense;     // like the logits
  const uint8_t* bytes;   // like the logits
  int64_t ignore_index;
  double ignore_value;  // in `dense` or `bytes`; NaN for none

  float* sums;  // [images, tiles, kSums, classes]

  // For the gradient alone.
  void* out;              // like the logits
  const float* upstream;  // [images, kSums, classes]

  PentadParallel parallel;
  int64_t threads;
  int64_t instruction_set;
};

constexpr int64_t kPentadBadTarget = 0;

extern "C" {
#pragma GCC visibility push(default)

// Both return kPentadDone, kPentadOutOfMemory or kPentadBadTarget.
int64_t pentad_pixel_sums(const PentadPixels* pixels);
int64_t pentad_pixel_gradient(const PentadPixels* pixels);

#pragma GCC visibility pop
}
