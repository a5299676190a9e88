// The sparse optimizers, in Keras's formulas.
#pragma once

#include <array>

#include "core/base.h"

namespace pentad {

// Checkpoints store these numbers.
enum class OptimizerKind : uint32_t {
  kSgd,
  kAdagrad,
  kRowwiseAdagrad,
  kAdam,
  kFtrl,
  kLast = kFtrl
};

const char* optimizer_name(uint32_t kind);

// One row to update, with its optimizer state and its gradient.
struct Target {
  float* row;
  float* state;
  const float* gradient;
};

struct StepSize {
  float learning_rate;
  float scale;    // Multiplies the gradient.
  int64_t steps;  // Updates so far, this one included.
};

struct Optimizer {
  OptimizerKind kind = OptimizerKind::kSgd;
  // Both Adagrads: initial accumulator, epsilon.
  // Adam: beta 1, beta 2, epsilon.
  // Ftrl: initial accumulator, learning-rate power, l1, l2, l2 shrinkage, beta.
  std::array<double, 6> settings{};

  size_t state_width(size_t dim) const;
  void reset(float* state, size_t dim) const;
  void update(Span<const Target> targets, size_t dim, StepSize size) const;
};

}  // namespace pentad
