// Gradients that were computed and not yet applied.
//
// A table has no variable for a gradient to belong to, so each lookup's gradient stays here, by id,
// and a small dense "ticket" stands in for it. A ticket is zero but for one pair of values: the
// gradient's norm, and that norm times a guard factor. Tickets add and scale as the gradients
// would, so the vector that reaches the optimizer says which gradients to apply and with what
// weights. Any other change to it breaks the ratio within a pair, and is refused.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/config.h"
#include "core/thread_pool.h"

namespace pentad {

// One lookup's gradient, summed by id.
struct Gradient {
  std::vector<Key> keys;
  std::vector<uint8_t> live;      // False for an id whose gradient is dropped.
  const float* values = nullptr;  // Null when they stay on the device.
  std::shared_ptr<void> owner;    // Keeps `values` alive.
};

// A step's gradient for the distinct `keys`, as a weighted sum of the lookups' gradients.
struct GradientSum {
  struct Term {
    const float* values;
    std::shared_ptr<void> owner;
    size_t first_row;  // In the device's buffer.
    float weight;
    std::vector<int32_t> targets;  // For each row of the term, its place in `keys` or -1.
  };
  std::vector<Key> keys;
  std::vector<Term> terms;

  // True if the only term is the answer as it stands.
  bool is_plain() const;
  void write(float* sums, size_t dim, ThreadPool& pool) const;
};

// The norm of the live rows.
double live_norm(const Gradient& gradient, size_t dim, ThreadPool& pool);

class PendingGradients {
 public:
  static constexpr size_t kSlots = 1024;
  static constexpr size_t kTicketSize = 2 * kSlots;

  explicit PendingGradients(size_t dim);

  // Keeps a gradient and writes its ticket.
  void push(Gradient gradient, double norm, float* ticket);
  // The same for values in a device buffer that now has `buffer_rows` rows. Returns the rows of it
  // to keep; the new values go after them.
  std::vector<int32_t> push_on_device(Gradient gradient, double norm, size_t buffer_rows,
                                      float* ticket);
  // The gradient that a ticket stands for, plus all that was held over. With `hold`, it is held
  // over as well, and the result is empty.
  GradientSum collect(const float* ticket, bool hold, ThreadPool& pool);
  // Ends a step: drops what was collected, and what has gone unused for several steps.
  void settle();
  void forget(Span<const Key> keys);
  void forget_all();
  size_t size() const;

 private:
  struct Packet {
    Gradient gradient;
    float norm = 0;
    float held = 0;  // Its weight in the sum that is being accumulated.
    bool collected = false;
    size_t age = 0, first_row = 0;
  };

  float guard(uint64_t number) const;
  Packet& add(Gradient gradient, double norm, float* ticket);
  std::map<uint64_t, float> weights(const float* ticket) const;

  const size_t dim_;
  const uint64_t salt_;  // Tells this table's tickets from any other's, on any worker.
  mutable std::mutex mutex_;
  std::map<uint64_t, Packet> packets_;
  uint64_t next_ = kSlots;
  size_t buffer_rows_ = 0;
};

}  // namespace pentad
