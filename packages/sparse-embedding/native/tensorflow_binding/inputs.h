// Inputs that several operators share.
#pragma once

#include "tensorflow_binding/call.h"

namespace pentad {

// From an input that is the whole device tier.
inline DeviceReader whole_device(Call& call, const Table& table) {
  return reader_of(call.array<float>(), table.config().width());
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
