#include "core/optimizers.h"

#include <algorithm>
#include <cmath>

namespace pentad {
namespace {

using Settings = std::array<double, 6>;

template <typename Body>
inline void each_target(Span<const Target> targets, size_t dim, size_t state_width, Body body) {
  for (size_t i = 0; i < targets.size; ++i) {
    if (i + kLookahead < targets.size) {
      prefetch_row(targets[i + kLookahead].row, dim);
      prefetch_row(targets[i + kLookahead].state, state_width);
    }
    body(targets[i].row, targets[i].state, targets[i].gradient);
  }
}

PENTAD_VECTORIZED void sgd(Span<const Target> targets, size_t dim, StepSize size) {
  const float rate = size.learning_rate, scale = size.scale;
  each_target(targets, dim, 0, [=](float* row, float*, const float* gradient) {
    for_lanes(dim, [=](size_t j) { row[j] -= rate * (scale * gradient[j]); });
  });
}

PENTAD_VECTORIZED void adagrad(Span<const Target> targets, size_t dim, StepSize size, Settings s) {
  const float rate = size.learning_rate, scale = size.scale, epsilon = s[1];
  each_target(targets, dim, dim, [=](float* row, float* sum, const float* gradient) {
    for_lanes(dim, [=](size_t j) {
      const float g = scale * gradient[j];
      sum[j] += g * g;
      row[j] -= rate * g / std::sqrt(sum[j] + epsilon);
    });
  });
}

PENTAD_VECTORIZED void rowwise_adagrad(Span<const Target> targets, size_t dim, StepSize size,
                                       Settings s) {
  const float rate = size.learning_rate, scale = size.scale, epsilon = s[1];
  each_target(targets, dim, 1, [=](float* row, float* sum, const float* gradient) {
    *sum += sum_of_squares(gradient, dim, scale) / float(dim);
    const float factor = rate / std::sqrt(*sum + epsilon);
    for_lanes(dim, [=](size_t j) { row[j] -= factor * (scale * gradient[j]); });
  });
}

PENTAD_VECTORIZED void adam(Span<const Target> targets, size_t dim, StepSize size, Settings s) {
  const float steps = size.steps, scale = size.scale, epsilon = s[2];
  const float alpha = size.learning_rate * std::sqrt(1 - std::pow(float(s[1]), steps)) /
                      (1 - std::pow(float(s[0]), steps));
  const float gain_1 = 1 - s[0], gain_2 = 1 - s[1];
  each_target(targets, dim, 2 * dim, [=](float* row, float* m, const float* gradient) {
    float* v = m + dim;
    for_lanes(dim, [=](size_t j) {
      const float g = scale * gradient[j];
      m[j] += (g - m[j]) * gain_1;
      v[j] += (g * g - v[j]) * gain_2;
      row[j] -= m[j] * alpha / (std::sqrt(v[j]) + epsilon);
    });
  });
}

PENTAD_VECTORIZED void ftrl(Span<const Target> targets, size_t dim, StepSize size, Settings s) {
  const float rate = size.learning_rate, scale = size.scale, exponent = -s[1], l1 = s[2];
  const float l2 = float(s[3]) + float(s[5]) / (2 * rate), shrinkage = 2 * s[4];
  const auto run = [&](auto power) {
    each_target(targets, dim, 2 * dim, [=](float* row, float* sum, const float* gradient) {
      float* linear = sum + dim;
      for_lanes(dim, [=](size_t j) {
        const float g = scale * gradient[j], new_sum = sum[j] + g * g, root = power(new_sum);
        const float z =
            linear[j] + (g + shrinkage * row[j] - (root - power(sum[j])) / rate * row[j]);
        row[j] = (std::min(std::max(z, -l1), l1) - z) / (root / rate + 2 * l2);
        linear[j] = z;
        sum[j] = new_sum;
      });
    });
  };
  if (exponent == 0.5f) {
    run([](float x) { return std::sqrt(x); });
  } else {
    run([=](float x) { return std::pow(x, exponent); });
  }
}

}  // namespace

const char* optimizer_name(uint32_t kind) {
  static constexpr const char* kNames[] = {"SGD", "Adagrad", "RowwiseAdagrad", "Adam", "Ftrl"};
  return kind < std::size(kNames) ? kNames[kind] : "an unknown optimizer";
}

size_t Optimizer::state_width(size_t dim) const {
  switch (kind) {
    case OptimizerKind::kSgd:
      return 0;
    case OptimizerKind::kAdagrad:
      return dim;
    case OptimizerKind::kRowwiseAdagrad:
      return 1;
    case OptimizerKind::kAdam:
    case OptimizerKind::kFtrl:
      return 2 * dim;
  }
  throw Error(Fault::kInvalid, "unknown optimizer");
}

void Optimizer::reset(float* state, size_t dim) const {
  const size_t width = state_width(dim);
  const size_t accumulators = kind == OptimizerKind::kAdam ? 0 : std::min(width, dim);
  std::fill(state, state + accumulators, float(settings[0]));
  std::fill(state + accumulators, state + width, 0.0f);
}

void Optimizer::update(Span<const Target> targets, size_t dim, StepSize size) const {
  switch (kind) {
    case OptimizerKind::kSgd:
      return sgd(targets, dim, size);
    case OptimizerKind::kAdagrad:
      return adagrad(targets, dim, size, settings);
    case OptimizerKind::kRowwiseAdagrad:
      return rowwise_adagrad(targets, dim, size, settings);
    case OptimizerKind::kAdam:
      return adam(targets, dim, size, settings);
    case OptimizerKind::kFtrl:
      return ftrl(targets, dim, size, settings);
  }
}

}  // namespace pentad
