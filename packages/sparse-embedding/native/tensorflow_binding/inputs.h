// Inputs that several operators share.
#pragma once

#include "tensorflow_binding/call.h"

namespace pentad {

// `settings` holds the latest time and then the policy.
inline constexpr size_t kBatchSettings = 4;

inline Batch make_batch(Span<const Key> keys, Span<const int32_t> counts, Span<const int64_t> times,
                        const int64_t* settings) {
  require(counts.size == keys.size && (times.empty() || times.size == keys.size),
          "counts and times must match keys");
  return Batch{keys, counts, times, settings[0], Policy{settings[1], settings[2], settings[3]}};
}

inline DeviceRecords device_records(Call& call, const Table& table) {
  const Span<const int32_t> slots = call.array<int32_t>();
  const Span<const float> records = call.array<float>();
  require(records.size == slots.size * table.config().width(), "records must match slots");
  return {slots, records.data};
}

// A gradient without its values. Only a row that exists and may change takes one.
inline Gradient gradient_keys(Call& call) {
  const Span<const Key> keys = call.array<Key>();
  const Span<const uint8_t> flags = call.array<uint8_t>();
  require(flags.size == keys.size, "flags must match keys");
  Gradient gradient{{keys.begin(), keys.end()}, std::vector<uint8_t>(keys.size), nullptr, {}};
  std::transform(flags.begin(), flags.end(), gradient.live.begin(),
                 [](uint8_t flag) { return (flag & (kHasRow | kFrozen)) == kHasRow; });
  return gradient;
}

inline const float* ticket_of(Span<const float> ticket) {
  require(ticket.size == PendingGradients::kTicketSize,
          "this is not the gradient of a table's variable");
  return ticket.data;
}

}  // namespace pentad
