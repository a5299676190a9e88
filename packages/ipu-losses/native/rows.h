// The C interface of the row kernels. It needs none of torch's headers, so one binary serves every
// torch. `_kernels/interface.py` defines what they compute.
#pragma once

#include <cstdint>

enum PentadType : int64_t { kFloat32, kBFloat16, kFloat16 };

// The columns of `statistics`.
enum PentadStatistic { kLoss, kCount, kShare, kMass, kTop, kLogSum, kStatistics };

// GOMP_parallel, of the OpenMP runtime that torch has loaded.
using PentadParallel = void (*)(void (*task)(void*), void* data, unsigned threads, unsigned flags);

// Strides are those between rows, in elements. Every field is 8 bytes wide, so that the caller can
// pack them with no padding. A part of the target that is absent is null.
struct PentadRows {
  int64_t rows, classes;
  const void* logits;
  int64_t logits_stride;
  PentadType logits_type;

  const int64_t* labels;  // [rows, labels_per_row]
  const float* shares;    // the same; null for plain indices
  int64_t labels_per_row, ignore_index;
  const void* dense;
  int64_t dense_stride;
  PentadType dense_type;
  const float* weight;        // [classes]
  const float* class_spread;  // [classes]
  const uint8_t* padding;     // [classes]
  double kept, spread;

  float* statistics;  // [rows, kStatistics]

  // For the gradient alone.
  void* out;  // of the logits' type
  int64_t out_stride;
  const float* upstream;
  int64_t upstream_stride;
  double factor;        // of the upstream
  int64_t first_class;  // the gradient's logits may be a slice of the classes, from this one

  PentadParallel parallel;
  int64_t threads;
  int64_t instruction_set;
};

constexpr int64_t kPentadDone = -1;
constexpr int64_t kPentadOutOfMemory = -2;

extern "C" {
#pragma GCC visibility push(default)

// The name of an instruction set that this processor runs, the best first; null past the last.
const char* pentad_instruction_set(int64_t index);

// Both return kPentadDone, kPentadOutOfMemory, or the position of a label that is out of range.
int64_t pentad_row_sums(const PentadRows* rows);
int64_t pentad_row_gradient(const PentadRows* rows);

#pragma GCC visibility pop
}
