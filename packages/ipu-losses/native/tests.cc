// Runs the kernels under the sanitizers: each type and instruction set, every length of tail, on
// buffers of exactly their size, and on several threads. The values are held to a double's.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

#include "pixels.h"
#include "simd.h"

namespace {

void Expect(bool holds, const char* what, int64_t classes) {
  if (holds) return;
  std::fprintf(stderr, "%s is wrong at size %lld\n", what, static_cast<long long>(classes));
  std::exit(1);
}

// Stands in for OpenMP, whose own locks ThreadSanitizer cannot see.
void OnThreads(void (*task)(void*), void* data, unsigned count, unsigned) {
  std::vector<std::thread> threads;
  for (unsigned i = 0; i < count; ++i) threads.emplace_back(task, data);
  for (std::thread& thread : threads) thread.join();
}

struct Matrix {
  PentadType type;
  std::vector<char> bytes;

  Matrix(PentadType type, int64_t size) : type(type), bytes(size * (type == kFloat32 ? 4 : 2)) {}
  double Get(int64_t at) const { return Load(type, bytes.data(), at, 1)[0]; }
  void Set(int64_t at, float value) { Store(type, bytes.data(), at, 1, Splat(value)); }
};

void Check(int64_t set, PentadType type, int64_t count, int64_t classes, bool by_class) {
  std::mt19937 random(classes);
  const int64_t stride = classes + 3, size = (count - 1) * stride + classes;
  Matrix logits(type, size), out(type, count * classes), dense(kBFloat16, size);
  for (int64_t at = 0; at < size; ++at) {
    logits.Set(at, static_cast<float>(random() % 1000) / 100 - 5);
    dense.Set(at, 0.25f / classes);
  }
  std::vector<int64_t> labels(count);
  for (int64_t& label : labels) label = random() % classes;
  labels[0] = -100;
  std::vector<float> ones(classes, 1), statistics(count * kStatistics);
  std::vector<uint8_t> padding(classes, 0);
  const float upstream = 2;

  PentadRows rows{};
  rows.rows = count, rows.classes = rows.out_stride = classes;
  rows.logits = logits.bytes.data(), rows.logits_type = type, rows.logits_stride = stride;
  rows.labels = labels.data(), rows.labels_per_row = 1, rows.ignore_index = -100;
  rows.kept = 0.5, rows.spread = 0.5 / classes, rows.statistics = statistics.data();
  rows.out = out.bytes.data(), rows.upstream = &upstream, rows.factor = 0.5;
  rows.parallel = OnThreads, rows.threads = 3, rows.instruction_set = set;
  if (by_class) {
    rows.dense = dense.bytes.data(), rows.dense_type = dense.type, rows.dense_stride = stride;
    rows.weight = rows.class_spread = ones.data(), rows.padding = padding.data();
  }
  Expect(pentad_row_sums(&rows) == kPentadDone, "the status", classes);
  Expect(pentad_row_gradient(&rows) == kPentadDone, "the status", classes);

  const double even = rows.spread + (by_class ? 0.5 * dense.Get(0) : 0);
  for (int64_t row = 0; row < count; ++row) {
    double sum = 0, loss = 0;
    for (int64_t c = 0; c < classes; ++c) sum += std::exp(logits.Get(row * stride + c));
    for (int64_t c = 0; c < classes; ++c) {
      const double p = std::exp(logits.Get(row * stride + c)) / sum;
      const double t = even + 0.5 * (c == labels[row]);
      const double slope = row ? (even * classes + 0.5) * p - t : 0;
      const double error = std::fabs(out.Get(row * classes + c) - slope);
      Expect(error < (type == kFloat32 ? 1e-6 : 4e-3), "a gradient", classes);
      loss -= row ? t * std::log(p) : 0;
    }
    Expect(std::fabs(statistics[row * kStatistics + kLoss] - loss) <= 2e-6 * (1 + loss), "a loss",
           classes);
  }
  labels.back() = classes;
  Expect(pentad_row_sums(&rows) == count - 1, "the place of a bad label", classes);
}

// Three classes with equal logits, so that each probability is a third, or a half under a sigmoid.
// Every pixel is of class 1, but for the first of each image, which is ignored.
void CheckPixels(int64_t set, PentadType type, int64_t count, bool softmax, int kind) {
  const int64_t size = 2 * 3 * count, tiles = (count + kTile - 1) / kTile;
  Matrix logits(type, size), out(type, size);
  std::vector<int64_t> labels(2 * count, 1);
  std::vector<uint8_t> bytes(size);
  labels[0] = labels[count] = 255;
  for (int64_t at = 0; at < size; ++at) bytes[at] = at % count ? at / count % 3 == 1 : 255;
  std::vector<float> dense(bytes.begin(), bytes.end());
  std::vector<float> sums(2 * tiles * kSums * 3), upstream(2 * kSums * 3);
  for (int image = 0; image < 2; ++image) upstream[(image * kSums + kBoth) * 3 + 1] = 1;

  PentadPixels all{};
  all.images = 2, all.classes = 3, all.pixels = count, all.softmax = softmax;
  all.logits = logits.bytes.data(), all.logits_type = type;
  all.ignore_index = 255, all.ignore_value = 255;
  if (kind == 0) all.labels = labels.data();
  if (kind == 1) all.dense = dense.data();
  if (kind == 2) all.bytes = bytes.data();
  all.sums = sums.data(), all.out = out.bytes.data(), all.upstream = upstream.data();
  all.parallel = OnThreads, all.threads = 3, all.instruction_set = set;
  Expect(pentad_pixel_sums(&all) == kPentadDone, "the pixels' status", count);
  Expect(pentad_pixel_gradient(&all) == kPentadDone, "the pixels' status", count);

  const double p = softmax ? 1.0 / 3 : 0.5;
  double both = 0;
  for (int64_t tile = 0; tile < 2 * tiles; ++tile) both += sums[(tile * kSums + kBoth) * 3 + 1];
  Expect(std::fabs(both - 2 * (count - 1) * p) <= 1e-5 * count, "an overlap", count);
  for (int64_t at = 0; at < size; ++at) {
    const double slope = at / count % 3 == 1 ? p * (1 - p) : softmax ? -p * p : 0;
    Expect(std::fabs(out.Get(at) - (at % count ? slope : 0)) < 1e-3, "a pixel's gradient", count);
  }
  labels.back() = bytes.back() = 3, dense.back() = 3;
  Expect(count == 1 || pentad_pixel_sums(&all) == kPentadBadTarget, "a bad target", count);
}

}  // namespace

int main() {
  for (int64_t set = 0; pentad_instruction_set(set); ++set) {
    for (PentadType type : {kFloat32, kBFloat16, kFloat16}) {
      for (bool by_class : {false, true}) {
        for (int64_t classes = 1; classes <= 50; ++classes) Check(set, type, 3, classes, by_class);
        Check(set, type, 7, 5001, by_class);
      }
      for (int64_t count : {1, 3, 17, 511, 512, 513, 9001}) {
        for (int kind = 0; kind < 6; ++kind) CheckPixels(set, type, count, kind / 3, kind % 3);
      }
    }
    std::printf("row and pixel kernels, %s: ok\n", pentad_instruction_set(set));
  }
}
