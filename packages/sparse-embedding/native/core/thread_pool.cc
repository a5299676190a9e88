#include "core/thread_pool.h"

#include <chrono>

namespace pentad {
namespace {

// The loops of one call follow each other closely, and waking a thread costs about this long.
constexpr std::chrono::microseconds kSpin{100};

}  // namespace

ThreadPool::ThreadPool(size_t threads) {
  try {
    for (size_t i = 1; i < threads; ++i) helpers_.emplace_back([this] { serve(); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::work(Job& job) {
  for (size_t task; (task = job.next.fetch_add(1, std::memory_order_relaxed)) < job.tasks;) {
    try {
      job.call(job.body, task);
    } catch (...) {
      if (!job.failed.exchange(true)) job.error = std::current_exception();
    }
  }
}

void ThreadPool::dispatch(size_t tasks, void* body, void (*call)(void*, size_t)) {
  if (tasks < 2 || helpers_.empty() || busy_.exchange(true)) {
    for (size_t task = 0; task < tasks; ++task) call(body, task);
    return;
  }
  Job job{tasks, body, call};
  {
    std::lock_guard lock(mutex_);
    job_ = &job;
    ++generation_;
  }
  wake_.notify_all();
  work(job);
  {
    // A helper that wakes after this finds no job, so the caller never waits for a sleeper.
    std::lock_guard lock(mutex_);
    job_ = nullptr;
  }
  while (job.helping != 0) std::this_thread::yield();
  busy_ = false;
  if (job.error) std::rethrow_exception(job.error);
}

void ThreadPool::serve() {
  for (size_t seen = 0;;) {
    const auto deadline = std::chrono::steady_clock::now() + kSpin;
    while (generation_ == seen && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return stopping_ || generation_ != seen; });
    if (stopping_) return;
    seen = generation_;
    Job* job = job_;
    if (job == nullptr) continue;
    ++job->helping;
    lock.unlock();
    work(*job);
    --job->helping;
  }
}

ThreadPool& shared_pool(size_t threads) {
  constexpr size_t kMostThreads = 32;  // A batch has no work for more.
  static ThreadPool* const instance = new ThreadPool(std::min(threads, kMostThreads));
  return *instance;
}

}  // namespace pentad
