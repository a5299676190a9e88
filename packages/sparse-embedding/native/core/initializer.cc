#include "core/initializer.h"

namespace pentad {
namespace {

PENTAD_VECTORIZED void pick(const float* pool, uint32_t dim, uint64_t hash,
                            const uint32_t* low_factors, const uint32_t* high_factors, float* row) {
  const uint32_t low = hash, high = hash >> 32;
  for_lanes(dim, [=](size_t j) {
    const uint32_t choice = (low * low_factors[j] + high * high_factors[j]) >> 20;
    row[j] = pool[int32_t(choice * dim + uint32_t(j))];
  });
}

PENTAD_VECTORIZED void spread(size_t dim, uint64_t hash, const uint32_t* low_factors,
                              const uint32_t* high_factors, uint32_t* noise) {
  const uint32_t low = hash, high = hash >> 32;
  for_lanes(dim,
            [=](size_t j) { noise[j] = (low * low_factors[j] + high * high_factors[j]) >> 16; });
}

}  // namespace

Initializer::Initializer(std::vector<float> pool, uint64_t seed, ValueType type)
    : pool_(std::move(pool)), seed_(seed) {
  const RowFormat format{type, pool_.size() / kRows};
  for (size_t i = 0; i < kRows; ++i) format.round_to_nearest(&pool_[i * format.dim]);
  for (size_t j = 0; j < format.dim; ++j) {
    const uint64_t bits = mix(j + 1);
    low_factors_.push_back(uint32_t(bits) | 1);
    high_factors_.push_back(uint32_t(bits >> 32) | 1);
  }
}

void Initializer::fill(Key key, float* row) const {
  pick(pool_.data(), low_factors_.size(), mix(mix(key) + seed_), low_factors_.data(),
       high_factors_.data(), row);
}

void Initializer::fill_noise(uint64_t hash, uint32_t* noise) const {
  spread(low_factors_.size(), hash, low_factors_.data(), high_factors_.data(), noise);
}

}  // namespace pentad
