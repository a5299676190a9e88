// The operators of a step, in the order in which they run.
#include "core/batch.h"
#include "tensorflow_binding/inputs.h"
#include "tensorflow_binding/runtime.h"

namespace pentad {
namespace {

// Calls work(t) for each table of a merged call, and names the table in its error.
template <typename Work>
void each_table(const std::vector<std::shared_ptr<Table>>& tables, Work work) {
  pool().run(tables.size(), [&](size_t t) {
    try {
      work(t);
    } catch (...) {
      throw current_error(tables[t]->config().name);
    }
  });
}

void distinct_ids(Call& call) {
  const Span<const Key> ids = call.array<Key>();
  const Span<const int32_t> occurrences = call.array<int32_t>();
  const Span<const int64_t> times = call.array<int64_t>();
  const bool counted = call.scalar<bool>();
  int32_t* inverse = call.output<int32_t>({ids.size});
  const std::vector<Key> keys = distinct(ids, inverse, pool());
  call.output_copy<Key>(keys);
  int32_t* counts = call.output<int32_t>({counted ? keys.size() : 0});
  int64_t* latest = call.output<int64_t>({times.empty() ? 0 : keys.size()});
  if (counted) count_each({inverse, ids.size}, occurrences, keys.size(), counts);
  if (!times.empty()) latest_of_each({inverse, ids.size}, times, keys.size(), latest);
}

void look_up(Table& table, int32_t mode, Span<const Key> keys, Span<const int32_t> counts,
             Span<const int64_t> times, const int64_t* settings, DeviceRecords leaving,
             Found found) {
  if (mode == kRead) return table.read(keys, found);
  const Batch batch = make_batch(keys, counts, times, settings);
  if (mode == kCheckRoom) return table.check_room(batch);
  if (table.diagnostics().lacks_step()) warn(table, Symptom::kNeverStepped);
  table.train(batch, leaving, found);
}

void fetch(Call& call) {
  const size_t n = call.list_length(4, 5);
  const auto tables = call.tables(n);
  const auto keys = call.arrays<Key>(n);
  const auto counts = call.arrays<int32_t>(n);
  const auto times = call.arrays<int64_t>(n);
  const Span<const int64_t> settings = call.array<int64_t>();
  const int32_t mode = call.scalar<int32_t>();
  const DeviceRecords leaving = device_records(call, *tables[0]);
  const bool defer = call.scalar<bool>();
  require(settings.size == n * kBatchSettings, "settings must match tables");

  const auto size = [&](size_t t) { return mode == kCheckRoom ? 0 : keys[t].size; };
  std::vector<Found> found(n);
  for (size_t t = 0; t < n; ++t) {
    found[t].rows = call.output<float>({size(t), tables[t]->config().dim});
  }
  for (size_t t = 0; t < n; ++t) found[t].flags = call.output<uint8_t>({size(t)});
  const bool on_device = tables[0]->config().device_rows != 0;
  int32_t* slots = call.output<int32_t>({on_device ? size(0) : 0});
  if (on_device) found[0].slots = slots;

  const bool done = call.attempt(defer, [&] {
    each_table(tables, [&](size_t t) {
      look_up(*tables[t], mode, keys[t], counts[t], times[t], &settings[t * kBatchSettings],
              leaving, found[t]);
    });
  });
  for (size_t t = 0; !done && t < n; ++t) {
    std::fill_n(found[t].rows, size(t) * tables[t]->config().dim, 0.0f);
    std::fill_n(found[t].flags, size(t), 0);
    if (found[t].slots) std::fill_n(found[t].slots, size(t), -1);
  }
}

Layout read_layout(Call& call, size_t rows, size_t dim) {
  Layout layout{call.array<int32_t>(), rows, dim, call.array<int64_t>(), call.array<float>()};
  layout.check();
  return layout;
}

// The table, anchor, keys and flags are inputs for the gradient's sake.
void emit(Call& call) {
  for (int i = 0; i < 4; ++i) call.skip();
  const Column rows = call.column();
  const Layout layout = read_layout(call, rows.rows, rows.row_bytes / sizeof(float));
  expand(layout, reinterpret_cast<const float*>(rows.data),
         call.output<float>({layout.outputs(), layout.dim}), pool());
}

// fetch() and emit() in one, which spares the copy of the rows between them. With an empty
// `inverse`, each key gives a row of the result.
void fetch_result(Call& call) {
  const auto table = call.table();
  call.skip();
  const Span<const Key> keys = call.array<Key>();
  const Span<const int32_t> counts = call.array<int32_t>();
  const Span<const int64_t> times = call.array<int64_t>(), settings = call.array<int64_t>();
  const int32_t mode = call.scalar<int32_t>();
  const Layout layout = read_layout(call, keys.size, table->config().dim);
  require(settings.size == kBatchSettings && mode != kCheckRoom && table->config().device_rows == 0,
          "settings must match the table");
  const bool direct = layout.inverse.empty() && layout.splits.empty();
  float* result = call.output<float>({direct ? keys.size : layout.outputs(), layout.dim});
  uint8_t* flags = call.output<uint8_t>({keys.size});
  const Scratch<float> rows(direct ? 0 : keys.size * layout.dim);
  look_up(*table, mode, keys, counts, times, settings.data, {},
          direct ? Found{result, flags} : Found{rows.data(), flags, nullptr, &layout, result});
}

void push(Call& call) {
  const auto table = call.table();
  table->diagnostics().passed();
  Gradient gradient = gradient_keys(call);
  const size_t rows = gradient.keys.size(), dim = table->config().dim;
  const Layout layout = read_layout(call, rows, dim);
  const Span<const float> given = call.array<float>();
  require(given.size == layout.outputs() * dim, "the gradient must match the lookup");
  float* ticket = call.output<float>({PendingGradients::kTicketSize});

  // A tensor, so that a step with one lookup hands it to the update without a copy.
  const TensorPtr tensor = borrow_tensor(tf::kFloat, {rows, dim});
  float* sums = static_cast<float*>(tf::api().TensorData(tensor.get()));
  gradient.owner = tensor;
  gradient.values = sums;
  reduce(layout, given.data, sums, pool());
  const double norm = live_norm(gradient, dim, pool());
  table->pending().push(std::move(gradient), norm, ticket);
}

void collect(Call& call) {
  const size_t n = call.list_length(2, 1);
  const auto tables = call.tables(n);
  const auto tickets = call.arrays<float>(n);
  const bool hold = call.scalar<bool>();
  std::vector<GradientSum> sums(n);
  each_table(tables, [&](size_t t) {
    tables[t]->diagnostics().stepped();
    sums[t] = tables[t]->pending().collect(ticket_of(tickets[t]), hold, pool());
  });
  for (const GradientSum& sum : sums) call.output_copy<Key>(sum.keys);
  for (size_t t = 0; t < n; ++t) {
    const GradientSum& sum = sums[t];
    const size_t dim = tables[t]->config().dim;
    for (const GradientSum::Term& term : sum.terms) {
      require(term.owner != nullptr,
              "a gradient from outside strategy.run cannot be applied in it");
    }
    if (sum.is_plain()) {
      call.output_tensor(static_cast<tf::Tensor*>(sum.terms[0].owner.get()));
    } else {
      sum.write(call.output<float>({sum.keys.size(), dim}), dim, pool());
    }
  }
}

void sum_rows(Call& call) {
  const Column values = call.column();
  const Span<const int32_t> inverse = call.array<int32_t>();
  const int32_t rows = call.scalar<int32_t>();
  require(values.rows == inverse.size && rows >= 0, "values must match inverse");
  const Layout layout{inverse, size_t(rows), values.row_bytes / sizeof(float)};
  layout.check();
  reduce(layout, reinterpret_cast<const float*>(values.data),
         call.output<float>({layout.rows, layout.dim}), pool());
}

void update(Call& call) {
  const size_t n = call.list_length(3, 4);
  const auto tables = call.tables(n);
  const auto keys = call.arrays<Key>(n);
  const auto gradients = call.arrays<float>(n);
  const Span<const float> rates = call.array<float>(), scales = call.array<float>();
  const Span<const Key> on_device = call.array<Key>();
  const bool defer = call.scalar<bool>();
  require(rates.size == n && scales.size == n, "a learning rate must be a scalar");
  call.attempt(defer, [&] {
    each_table(tables, [&](size_t t) {
      require(gradients[t].size == keys[t].size * tables[t]->config().dim,
              "gradients must match keys");
      tables[t]->update(keys[t], gradients[t].data, on_device, rates[t], scales[t]);
      tables[t]->pending().settle();
    });
  });
}

[[maybe_unused]] const bool kDefined[] = {
    define<distinct_ids>(
        {"PentadDistinct", "ids: int64, occurrences: int32, times: int64, counted: bool",
         "inverse: int32, keys: int64, counts: int32, latest: int64"},
        Effect::kPure),
    define<fetch>({"PentadFetch",
                   "tables: N * resource, keys: N * int64, counts: N * int32, times: N * int64,"
                   "settings: int64, mode: int32, leaving: int32, records: float, defer: bool",
                   "rows: N * float, flags: N * uint8, slots: int32, failure: int32",
                   "N: int >= 1"}),
    define<emit>({"PentadEmit",
                  "table: resource, anchor: float, keys: int64, flags: uint8, rows: float,"
                  "inverse: int32, splits: int64, weights: float",
                  "result: float", "trains: bool, weighted: bool"}),
    define<fetch_result>(
        {"PentadFetchResult",
         "table: resource, anchor: float, keys: int64, counts: int32, times: int64,"
         "settings: int64, mode: int32, inverse: int32, splits: int64, weights: float",
         "result: float, flags: uint8", "trains: bool, distinct: bool"}),
    define<push>({"PentadPush",
                  "table: resource, keys: int64, flags: uint8, inverse: int32, splits: int64,"
                  "weights: float, gradient: float",
                  "ticket: float"}),
    define<collect>({"PentadCollect", "tables: N * resource, tickets: N * float, hold: bool",
                     "keys: N * int64, gradients: N * float", "N: int >= 1"}),
    define<sum_rows>({"PentadSumRows", "values: float, inverse: int32, rows: int32", "sums: float"},
                     Effect::kPure),
    define<update>({"PentadUpdate",
                    "tables: N * resource, keys: N * int64, gradients: N * float, rates: float,"
                    "scales: float, on_device: int64, defer: bool",
                    "failure: int32", "N: int >= 1"}),
};

}  // namespace
}  // namespace pentad
