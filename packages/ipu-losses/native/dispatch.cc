// Picks an instruction set, and shares the rows or the tiles among torch's own threads.
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "pixels.h"
#include "rows.h"

template <typename Call>
using Kernel = int64_t(const Call& call, bool gradient, int64_t begin, int64_t end);
namespace avx512 {
Kernel<PentadRows> RunRows;
Kernel<PentadPixels> RunTiles;
}  // namespace avx512
namespace avx2 {
Kernel<PentadRows> RunRows;
Kernel<PentadPixels> RunTiles;
}  // namespace avx2
namespace baseline {
Kernel<PentadRows> RunRows;
Kernel<PentadPixels> RunTiles;
}  // namespace baseline

namespace {

// Below so many logits a thread, waking it costs more than it saves.
constexpr int64_t kLeastPerThread = 1 << 14;
// Threads take the rows in so many parts each, so that a slow one holds the others up less.
constexpr int64_t kPartsPerThread = 4;

struct InstructionSet {
  const char* name;
  Kernel<PentadRows>* rows;
  Kernel<PentadPixels>* tiles;
};

struct Supported {
  InstructionSet sets[3];
  int64_t count = 0;

  Supported() {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      sets[count++] = {"avx512", avx512::RunRows, avx512::RunTiles};
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      sets[count++] = {"avx2", avx2::RunRows, avx2::RunTiles};
    }
#endif
    sets[count++] = {"baseline", baseline::RunRows, baseline::RunTiles};
  }
} const supported;

// A child of fork() inherits OpenMP's record of its threads but not the threads, and would wait for
// them for ever.
bool forked = false;
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { forked = true; });

template <typename Call>
struct Job {
  Kernel<Call>* const kernel;
  const Call& call;
  const bool gradient;
  const int64_t items, part;
  std::atomic<int64_t> next{0}, status{kPentadDone};

  static void Work(void* data) {
    Job& job = *static_cast<Job*>(data);
    for (int64_t begin; (begin = job.next.fetch_add(job.part)) < job.items;) {
      const int64_t end = std::min(begin + job.part, job.items);
      const int64_t status = job.kernel(job.call, job.gradient, begin, end);
      if (status != kPentadDone) job.status = status;
    }
  }
};

// One thread computes all of an item, so the result does not depend on how many there are.
template <typename Call>
int64_t Share(Kernel<Call>* kernel, const Call& call, bool gradient, int64_t items,
              int64_t logits) {
  int64_t threads = std::min({call.threads, items, logits / kLeastPerThread});
  if (threads < 1 || forked || !call.parallel) threads = 1;
  const int64_t parts = threads == 1 ? 1 : threads * kPartsPerThread;
  Job<Call> job{kernel, call, gradient, items, std::max<int64_t>(1, (items + parts - 1) / parts)};
  if (threads == 1) {
    job.Work(&job);
  } else {
    // A team of another size than torch's would make OpenMP end and restart threads.
    call.parallel(job.Work, &job, static_cast<unsigned>(call.threads), 0);
  }
  return job.status;
}

// A large gradient is fresh memory, and a fault for each 4 KiB of it costs more than the
// arithmetic.
void AskForHugePages([[maybe_unused]] void* out, [[maybe_unused]] int64_t size,
                     [[maybe_unused]] PentadType type) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t page = 2 << 20;
  const uintptr_t start = reinterpret_cast<uintptr_t>(out),
                  bytes = size * (type == kFloat32 ? 4 : 2);
  const uintptr_t first = (start + page - 1) / page * page, last = (start + bytes) / page * page;
  if (bytes >= 2 * page) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

int64_t Run(const PentadRows& rows, bool gradient) {
  const int64_t size = rows.rows * rows.classes;
  if (gradient && rows.out != rows.logits && rows.out_stride == rows.classes) {
    AskForHugePages(rows.out, size, rows.logits_type);
  }
  return Share(supported.sets[rows.instruction_set].rows, rows, gradient, rows.rows, size);
}

int64_t Run(const PentadPixels& all, bool gradient) {
  const int64_t size = all.images * all.classes * all.pixels;
  const int64_t tiles = all.images * ((all.pixels + kTile - 1) / kTile);
  if (gradient) AskForHugePages(all.out, size, all.logits_type);
  return Share(supported.sets[all.instruction_set].tiles, all, gradient, tiles, size);
}

}  // namespace

const char* pentad_instruction_set(int64_t index) {
  return index < supported.count ? supported.sets[index].name : nullptr;
}

int64_t pentad_row_sums(const PentadRows* rows) { return Run(*rows, false); }

int64_t pentad_row_gradient(const PentadRows* rows) { return Run(*rows, true); }

int64_t pentad_pixel_sums(const PentadPixels* pixels) { return Run(*pixels, false); }

int64_t pentad_pixel_gradient(const PentadPixels* pixels) { return Run(*pixels, true); }
