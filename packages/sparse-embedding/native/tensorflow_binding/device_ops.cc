// The host's side of a device tier: slot numbers, and the records that change tier.
#include "tensorflow_binding/inputs.h"
#include "tensorflow_binding/runtime.h"

namespace pentad {
namespace {

void make_way(Call& call) {
  const auto table = call.table();
  const Span<const Key> keys = call.array<Key>();
  const Span<const int32_t> counts = call.array<int32_t>();
  const Span<const int64_t> settings = call.array<int64_t>();
  require(settings.size == kBatchSettings, "settings must match the table");
  call.output_copy<int32_t>(table->make_way(make_batch(keys, counts, {}, settings.data)));
}

void slots(Call& call) {
  const auto table = call.table();
  const Span<const Key> keys = call.array<Key>();
  table->device_slots(keys, call.output<int32_t>({keys.size}));
}

// For rounding the rows of the step that the table has just taken.
void rounding_hashes(Call& call) {
  const auto table = call.table();
  const Span<const Key> keys = call.array<Key>();
  const auto random = table->initializer();
  const int64_t step = table->stats().step;
  std::transform(keys.begin(), keys.end(), call.output<int64_t>({keys.size}),
                 [&](Key key) { return random->rounding_hash(key, step); });
}

void inbound(Call& call) {
  const auto table = call.table();
  const Inbound rows = table->inbound();
  call.output_copy<int32_t>(rows.slots);
  std::copy(rows.records.begin(), rows.records.end(),
            call.output<float>({rows.slots.size(), table->config().width()}));
}

void confirm(Call& call) { call.table()->confirm_inbound(); }

// Holds a lock on the device tier, which goes when its last user has run.
void release(Call&) {}

// One row of zeros. Adding it to each row of a lookup leads their gradient here, on the device.
void attach(Call& call) {
  const size_t dim = call.table()->config().dim;
  std::fill_n(call.output<float>({1, dim}), dim, -0.0f);
}

void push(Call& call) {
  const auto table = call.table();
  table->diagnostics().passed();
  Gradient gradient = gradient_keys(call);
  const float norm = call.scalar<float>();
  const int32_t buffer_rows = call.scalar<int32_t>();
  require(buffer_rows >= 0, "buffer_rows is negative");
  float* ticket = call.output<float>({PendingGradients::kTicketSize});
  call.output_copy<int32_t>(
      table->pending().push_on_device(std::move(gradient), norm, buffer_rows, ticket));
}

// The step's gradient is sums[targets[i]] += weights[i] * buffer[sources[i]].
void collect(Call& call) {
  const auto table = call.table();
  const float* ticket = ticket_of(call.array<float>());
  table->diagnostics().stepped();
  const GradientSum sum = table->pending().collect(ticket, call.scalar<bool>(), pool());
  std::vector<int32_t> sources, targets;
  std::vector<float> weights;
  for (const GradientSum::Term& term : sum.terms) {
    require(term.owner == nullptr, "a gradient from strategy.run must be applied in it");
    for (size_t k = 0; k < term.targets.size(); ++k) {
      if (term.targets[k] < 0) continue;
      sources.push_back(term.first_row + k);
      targets.push_back(term.targets[k]);
      weights.push_back(term.weight);
    }
  }
  call.output_copy<Key>(sum.keys);
  call.output_copy<int32_t>(sources);
  call.output_copy<int32_t>(targets);
  call.output_copy<float>(weights);
}

[[maybe_unused]] const bool kDefined[] = {
    define<make_way>({"PentadMakeWay",
                      "table: resource, keys: int64, counts: int32, settings: int64",
                      "slots: int32"}),
    define<slots>({"PentadSlots", "table: resource, keys: int64", "slots: int32"}),
    define<rounding_hashes>(
        {"PentadRoundingHashes", "table: resource, keys: int64", "hashes: int64"}),
    define<inbound>({"PentadInbound", "table: resource", "slots: int32, records: float"}),
    define<confirm>({"PentadConfirm", "table: resource", ""}),
    define<release>({"PentadRelease", "table: resource, lock: variant", ""}),
    define<attach>({"PentadAttach",
                    "table: resource, mutex: resource, anchor: float, keys: int64, flags: uint8",
                    "zeros: float", "buffer: string, buffer_device: string"}),
    define<push>({"PentadPushOnDevice",
                  "table: resource, keys: int64, flags: uint8, norm: float, buffer_rows: int32",
                  "ticket: float, kept: int32"}),
    define<collect>({"PentadCollectOnDevice", "table: resource, ticket: float, hold: bool",
                     "keys: int64, sources: int32, targets: int32, weights: float"}),
};

}  // namespace
}  // namespace pentad
