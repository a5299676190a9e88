// The calls of a step, in the order in which they are made.
#include "c_binding/interface.h"

namespace pentad {
namespace {

Layout layout_of(const Table& table, size_t rows, Bytes inverse, Bytes splits, Bytes weights) {
  const Layout layout{inverse.as<const int32_t>(), rows, table.config().dim,
                      splits.as<const int64_t>(), weights.as<const float>()};
  layout.check();
  return layout;
}

}  // namespace

// The outputs have an item for each id, of which `found` are used; `counts` may be left empty.
PENTAD_EXPORT int pentad_distinct(Handle<Table>* handle, Bytes given, Bytes occurrences,
                                  Bytes times, Bytes inverse, Bytes keys, Bytes counts,
                                  Bytes latest, size_t* found) {
  return guarded(handle, [&](Table& table) {
    const auto ids = given.as<const Key>();
    const auto distinct_keys = distinct(ids, inverse.exactly<int32_t>(ids.size), table.pool());
    std::copy(distinct_keys.begin(), distinct_keys.end(), keys.exactly<Key>(ids.size));
    *found = distinct_keys.size();
    if (counts.size != 0) {
      count_each(inverse.as<const int32_t>(), occurrences.as<const int32_t>(), *found,
                 counts.exactly<int32_t>(ids.size));
    }
    if (times.size != 0) {
      latest_of_each(inverse.as<const int32_t>(), times.as<const int64_t>(), *found,
                     latest.exactly<int64_t>(ids.size));
    }
  });
}

PENTAD_EXPORT int pentad_screen(Handle<Table>* handle, Bytes times, int64_t* latest,
                                bool* set_aside) {
  return guarded(handle, [&](Table& table) {
    const Clock::Screened screened = table.screen(times.as<const int64_t>());
    *latest = screened.latest;
    *set_aside = screened.set_aside;
  });
}

PENTAD_EXPORT int pentad_owners(Bytes given, size_t workers, Bytes owners) {
  return guarded([&] {
    const auto keys = given.as<const Key>();
    std::transform(keys.begin(), keys.end(), owners.exactly<uint16_t>(keys.size),
                   [=](Key key) { return owner_of(key, workers); });
  });
}

// With an empty `inverse` and `splits`, each key gives a row of the result.
PENTAD_EXPORT int pentad_fetch(Handle<Table>* handle, int64_t mode, Bytes given, Bytes counts,
                               Bytes times, Bytes settings, Bytes inverse, Bytes splits,
                               Bytes weights, Bytes result, Bytes flags) {
  return guarded(handle, [&](Table& table) {
    const auto keys = given.as<const Key>();
    const auto batch = [&] {
      return make_batch(keys, counts.as<const int32_t>(), times.as<const int64_t>(),
                        settings.exactly<int64_t>(kBatchSettings));
    };
    if (mode == kCheckRoom) return table.check_room(batch());
    const Layout layout = layout_of(table, keys.size, inverse, splits, weights);
    const bool direct = layout.inverse.empty() && layout.splits.empty();
    float* out = result.exactly<float>((direct ? keys.size : layout.outputs()) * layout.dim);
    const Scratch<float> rows(direct ? 0 : keys.size * layout.dim);
    Found found{out, flags.exactly<uint8_t>(keys.size)};
    if (!direct) found = {rows.data(), found.flags, nullptr, &layout, out};
    mode == kRead ? table.read(keys, found) : table.train(batch(), {}, found);
  });
}

PENTAD_EXPORT int pentad_reduce(Handle<Table>* handle, Bytes inverse, Bytes splits, Bytes weights,
                                Bytes gradient, Bytes result) {
  return guarded(handle, [&](Table& table) {
    const auto sums = result.as<float>();
    const Layout layout =
        layout_of(table, sums.size / table.config().dim, inverse, splits, weights);
    reduce(layout, gradient.exactly<float>(layout.outputs() * layout.dim), sums.data, table.pool());
  });
}

PENTAD_EXPORT int pentad_norm(Handle<Table>* handle, Bytes given, double* norm) {
  return guarded(handle, [&](Table& table) {
    const auto values = given.as<const float>();
    const size_t dim = table.config().dim;
    const Gradient gradient{{}, std::vector<uint8_t>(values.size / dim, true), values.data, {}};
    *norm = live_norm(gradient, dim, table.pool());
  });
}

PENTAD_EXPORT int pentad_update(Handle<Table>* handle, Bytes given, Bytes gradients,
                                double learning_rate, double scale) {
  return guarded(handle, [&](Table& table) {
    const auto keys = given.as<const Key>();
    table.update(keys, gradients.exactly<float>(keys.size * table.config().dim), {}, learning_rate,
                 scale);
  });
}

}  // namespace pentad
