// The operators that watch for misuse, and warn through Python.
#include "tensorflow_binding/call.h"
#include "tensorflow_binding/runtime.h"

namespace pentad {
namespace {

// A TF1 graph has no gradient for a table that its optimizer leaves out, so its runs are counted.
void note_run(Call& call) { call.table()->diagnostics().passed(call.run_id()); }

void check_rounding(Call& call) {
  const auto table = call.table();
  const Span<const Key> keys = call.array<Key>();
  if (table->diagnostics().looks_rounded(keys, table->config(), call.scalar<int32_t>())) {
    warn(*table, Symptom::kRoundedIds);
  }
}

void screen_times(Call& call) {
  const auto table = call.table();
  const Clock::Screened screened = table->screen(call.array<int64_t>());
  *call.output<int64_t>({}) = screened.latest;
  if (screened.set_aside) warn(*table, Symptom::kWildTimestamp);
}

[[maybe_unused]] const bool kDefined[] = {
    define<note_run>({"PentadNoteRun", "table: resource", ""}),
    define<check_rounding>(
        {"PentadCheckRounding", "table: resource, keys: int64, bits: int32", ""}),
    define<screen_times>({"PentadScreenTimes", "table: resource, times: int64", "latest: int64"}),
};

}  // namespace
}  // namespace pentad
