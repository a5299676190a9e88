// Picks an instruction set, and shares the rows among torch's own threads.
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "rows.h"

using Kernel = int64_t(const PentadRows& rows, bool gradient, int64_t begin, int64_t end);
namespace avx512 {
Kernel RunRows;
}
namespace avx2 {
Kernel RunRows;
}
namespace baseline {
Kernel RunRows;
}

namespace {

// Below so many logits a thread, waking it costs more than it saves.
constexpr int64_t kLeastPerThread = 1 << 14;
// Threads take the rows in so many parts each, so that a slow one holds the others up less.
constexpr int64_t kPartsPerThread = 4;

struct InstructionSet {
  const char* name;
  Kernel* kernel;
};

struct Supported {
  InstructionSet sets[3];
  int64_t count = 0;

  Supported() {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      sets[count++] = {"avx512", avx512::RunRows};
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      sets[count++] = {"avx2", avx2::RunRows};
    }
#endif
    sets[count++] = {"baseline", baseline::RunRows};
  }
} const supported;

// A child of fork() inherits OpenMP's record of its threads but not the threads, and would wait for
// them for ever.
bool forked = false;
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { forked = true; });

struct Job {
  const PentadRows& rows;
  const bool gradient;
  const int64_t part;
  std::atomic<int64_t> next{0}, status{kPentadDone};
};

void Work(void* data) {
  Job& job = *static_cast<Job*>(data);
  Kernel* kernel = supported.sets[job.rows.instruction_set].kernel;
  for (int64_t begin; (begin = job.next.fetch_add(job.part)) < job.rows.rows;) {
    const int64_t end = std::min(begin + job.part, job.rows.rows);
    const int64_t status = kernel(job.rows, job.gradient, begin, end);
    if (status != kPentadDone) job.status = status;
  }
}

// One thread computes all of a row, so the result does not depend on how many there are.
int64_t Run(const PentadRows& rows, bool gradient) {
  int64_t threads = std::min({rows.threads, rows.rows, rows.rows * rows.classes / kLeastPerThread});
  if (threads < 1 || forked || !rows.parallel) threads = 1;
  const int64_t parts = threads == 1 ? 1 : threads * kPartsPerThread;
  Job job{rows, gradient, std::max<int64_t>(1, (rows.rows + parts - 1) / parts)};
  if (threads == 1) {
    Work(&job);
  } else {
    // A team of another size than torch's would make OpenMP end and restart threads.
    rows.parallel(Work, &job, static_cast<unsigned>(rows.threads), 0);
  }
  return job.status;
}

// A large gradient is fresh memory, and a fault for each 4 KiB of it costs more than the
// arithmetic.
void AskForHugePages([[maybe_unused]] const PentadRows& rows) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t page = 2 << 20;
  const uintptr_t bytes = rows.rows * rows.classes * (rows.logits_type == kFloat32 ? 4 : 2);
  if (bytes < 2 * page || rows.out == rows.logits || rows.out_stride != rows.classes) return;
  const uintptr_t start = reinterpret_cast<uintptr_t>(rows.out);
  const uintptr_t first = (start + page - 1) / page * page, last = (start + bytes) / page * page;
  madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

}  // namespace

const char* pentad_instruction_set(int64_t index) {
  return index < supported.count ? supported.sets[index].name : nullptr;
}

int64_t pentad_row_sums(const PentadRows* rows) { return Run(*rows, false); }

int64_t pentad_row_gradient(const PentadRows* rows) {
  AskForHugePages(*rows);
  return Run(*rows, true);
}
