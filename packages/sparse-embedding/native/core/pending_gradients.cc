#include "core/pending_gradients.h"

#include <cmath>
#include <numeric>
#include <random>
#include <unordered_set>

#include "core/batch.h"

namespace pentad {
namespace {

constexpr float kSmallestNorm = 1e-18f;  // A zero gradient still touches its rows.
constexpr size_t kStepsKept = 4;
constexpr size_t kBytesKept = size_t{2} << 30;

PENTAD_VECTORIZED double live_squares(const Gradient& gradient, size_t dim, size_t begin,
                                      size_t end) {
  double total = 0;
  for (size_t i = begin; i < end; ++i) {
    const size_t first = i;
    while (i < end && gradient.live[i] && (i - first) * dim < 4096) ++i;
    if (i == first) continue;
    total += sum_of_squares(gradient.values + first * dim, (i - first) * dim, 1.0f);
    --i;
  }
  return total;
}

// Averaging and loss scaling divide by a whole number; clipping by a norm all but never does.
bool looks_clipped(const std::map<uint64_t, float>& weights) {
  if (weights.size() < 2) return false;
  const float first = weights.begin()->second, divisor = 1 / first;
  for (const auto& [number, weight] : weights) {
    if (!(std::abs(weight - first) <= 1e-6f * first)) return false;
  }
  return divisor > 1 && std::abs(divisor - std::round(divisor)) > 1e-6f * divisor;
}

}  // namespace

double live_norm(const Gradient& gradient, size_t dim, ThreadPool& pool) {
  const size_t grain = 4 * row_grain(dim);
  std::vector<double> parts(gradient.live.size() / grain + 1);
  pool.split(gradient.live.size(), grain, [&](size_t begin, size_t end) {
    parts[begin / grain] = live_squares(gradient, dim, begin, end);
  });
  return std::sqrt(std::accumulate(parts.begin(), parts.end(), 0.0));
}

bool GradientSum::is_plain() const {
  return terms.size() == 1 && terms[0].weight == 1 && terms[0].targets.size() == keys.size();
}

void GradientSum::write(float* sums, size_t dim, ThreadPool& pool) const {
  std::fill(sums, sums + keys.size() * dim, 0.0f);
  for (const Term& term : terms) add_rows(term.targets, term.values, term.weight, dim, sums, pool);
}

PendingGradients::PendingGradients(size_t dim) : dim_(dim), salt_(mix(std::random_device{}())) {}

// Small enough to leave the ticket's norm equal to the gradient's in float32.
float PendingGradients::guard(uint64_t number) const {
  return std::ldexp(1.0f + float(mix(number + salt_) >> 48) / 65536.0f, -14);
}

PendingGradients::Packet& PendingGradients::add(Gradient gradient, double norm, float* ticket) {
  size_t bytes = 0;
  for (auto it = packets_.end(); it != packets_.begin();) {
    --it;
    if (it->second.held != 0) continue;
    bytes += it->second.gradient.keys.size() * (dim_ * sizeof(float) + sizeof(Key));
    if (it->first + kSlots <= next_ || bytes > kBytesKept) it = packets_.erase(it);
  }
  Packet& packet = packets_[next_];
  packet.gradient = std::move(gradient);
  packet.norm = norm < kSmallestNorm ? kSmallestNorm : float(norm);
  std::fill(ticket, ticket + kTicketSize, 0.0f);
  ticket[next_ % kSlots] = packet.norm;
  ticket[kSlots + next_ % kSlots] = packet.norm * guard(next_);
  ++next_;
  return packet;
}

void PendingGradients::push(Gradient gradient, double norm, float* ticket) {
  std::lock_guard lock(mutex_);
  add(std::move(gradient), norm, ticket);
}

std::vector<int32_t> PendingGradients::push_on_device(Gradient gradient, double norm,
                                                      size_t buffer_rows, float* ticket) {
  std::lock_guard lock(mutex_);
  // The step of the last push was aborted before it wrote the buffer.
  if (buffer_rows != buffer_rows_) packets_.clear();
  std::vector<int32_t> kept;
  kept.reserve(buffer_rows);
  Packet& added = add(std::move(gradient), norm, ticket);
  for (auto& [number, packet] : packets_) {
    const size_t from = std::exchange(packet.first_row, kept.size());
    if (&packet == &added) break;
    for (size_t k = 0; k < packet.gradient.keys.size(); ++k) kept.push_back(from + k);
  }
  buffer_rows_ = kept.size() + added.gradient.keys.size();
  return kept;
}

std::map<uint64_t, float> PendingGradients::weights(const float* ticket) const {
  std::map<uint64_t, float> result;
  for (uint64_t number = next_ - kSlots; number < next_; ++number) {
    const float value = ticket[number % kSlots], check = ticket[kSlots + number % kSlots];
    if (value == 0 && check == 0) continue;
    const auto found = packets_.find(number);
    if (found == packets_.end()) {
      if (std::isnan(value)) continue;  // A zero that was multiplied by a non-finite factor.
      if (value == check) {
        throw Error(Fault::kMisuse,
                    "something was added to this gradient. The table's variable holds none of its "
                    "rows: leave it out of a penalty over trainable_variables, and penalize the "
                    "looked-up rows");
      }
      throw Error(Fault::kMisuse,
                  "this gradient is not pending: it was applied already, is from another table, "
                  "had something added to it, or waited too long (4 steps, 1024 lookups or 2 GiB). "
                  "Compute it again");
    }
    if (std::isfinite(value) &&
        !(std::abs(check / guard(number) - value) <= 2e-5f * std::abs(value))) {
      throw Error(Fault::kMisuse,
                  "a table's gradient may be scaled, or added to others of the same table on the "
                  "same worker, but this one was changed in another way or covers over 1024 "
                  "lookups. To clip, set clipvalue, clipnorm or global_clipnorm on the optimizer "
                  "that you give to se.Optimizer, which also sums over workers");
    }
    result[number] = std::isfinite(found->second.norm) ? value / found->second.norm : 1.0f;
  }
  return result;
}

GradientSum PendingGradients::collect(const float* ticket, bool hold, ThreadPool& pool) {
  std::lock_guard lock(mutex_);
  const std::map<uint64_t, float> given = weights(ticket);
  GradientSum sum;
  for (auto& [number, packet] : packets_) {
    const auto found = given.find(number);
    const float weight = packet.held + (found == given.end() ? 0 : found->second);
    packet.collected = !hold && weight != 0;
    if (hold) packet.held = weight;
    if (!packet.collected) continue;
    const Gradient& gradient = packet.gradient;
    std::vector<int32_t> targets(gradient.keys.size());
    size_t next = sum.keys.size();
    sum.keys.resize(next + targets.size());
    for (size_t k = 0; k < targets.size(); ++k) {
      targets[k] = gradient.live[k] ? int32_t(next) : -1;
      sum.keys[next] = gradient.keys[k];
      next += gradient.live[k];
    }
    sum.keys.resize(next);
    sum.terms.push_back(
        {gradient.values, gradient.owner, packet.first_row, weight, std::move(targets)});
  }
  if (sum.terms.size() < 2) return sum;
  Scratch<int32_t> inverse(sum.keys.size());
  sum.keys = distinct(sum.keys, inverse.data(), pool);
  if (sum.keys.size() < inverse.size() && looks_clipped(given)) {
    throw Error(Fault::kMisuse,
                "this gradient looks clipped by its norm, which is not exact by hand when lookups "
                "share ids. Set clipnorm or global_clipnorm on the optimizer that you give to "
                "se.Optimizer; to weight a gradient, scale the loss");
  }
  for (GradientSum::Term& term : sum.terms) {
    for (int32_t& target : term.targets) {
      if (target >= 0) target = inverse[target];
    }
  }
  return sum;
}

void PendingGradients::settle() {
  std::lock_guard lock(mutex_);
  for (auto it = packets_.begin(); it != packets_.end();) {
    Packet& packet = it->second;
    const bool done = packet.collected || (packet.held == 0 && ++packet.age >= kStepsKept);
    it = done ? packets_.erase(it) : std::next(it);
  }
}

void PendingGradients::forget(Span<const Key> keys) {
  std::lock_guard lock(mutex_);
  if (packets_.empty() || keys.empty()) return;
  const std::unordered_set<Key> gone(keys.begin(), keys.end());
  for (auto& [number, packet] : packets_) {
    Gradient& gradient = packet.gradient;
    for (size_t k = 0; k < gradient.keys.size(); ++k) {
      if (gone.count(gradient.keys[k]) != 0) gradient.live[k] = false;
    }
  }
}

void PendingGradients::forget_all() {
  std::lock_guard lock(mutex_);
  for (auto& [number, packet] : packets_) {
    std::fill(packet.gradient.live.begin(), packet.gradient.live.end(), false);
  }
}

size_t PendingGradients::size() const {
  std::lock_guard lock(mutex_);
  return packets_.size();
}

}  // namespace pentad
