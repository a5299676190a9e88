// Fork-join parallelism for loops that last from tens of microseconds up.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace pentad {

class ThreadPool {
 public:
  // `threads` counts the caller, which always takes part.
  explicit ThreadPool(size_t threads);
  ~ThreadPool();

  size_t threads() const { return helpers_.size() + 1; }

  // Calls body(task) for each task in [0, tasks), and rethrows the first exception. While the
  // pool is busy, as in a nested loop, the caller does all the work. It allocates nothing.
  template <typename Body>
  void run(size_t tasks, Body body) {
    dispatch(tasks, &body, [](void* f, size_t task) { (*static_cast<Body*>(f))(task); });
  }

  // Calls body(begin, end) on pieces of [0, count) that hold `grain` items at most.
  template <typename Body>
  void split(size_t count, size_t grain, Body body) {
    run((count + grain - 1) / grain,
        [&](size_t task) { body(task * grain, std::min(count, (task + 1) * grain)); });
  }

 private:
  struct Job {
    size_t tasks;
    void* body;
    void (*call)(void*, size_t);
    std::atomic<size_t> next{0};
    std::atomic<size_t> helping{0};
    std::atomic<bool> failed{false};
    std::exception_ptr error{};
  };

  void dispatch(size_t tasks, void* body, void (*call)(void*, size_t));
  void serve();
  void stop();
  static void work(Job& job);

  std::vector<std::thread> helpers_;
  std::atomic<bool> busy_{false};
  std::atomic<size_t> generation_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
  Job* job_ = nullptr;
  bool stopping_ = false;
};

// The pool that all tables share. The first call fixes its size.
ThreadPool& shared_pool(size_t threads);

// A number of rows of `width` floats that is worth handing to another thread.
inline size_t row_grain(size_t width) { return std::max<size_t>(65536 / (width + 8), 1); }

}  // namespace pentad
