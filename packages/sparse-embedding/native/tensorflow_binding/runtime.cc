#include "tensorflow_binding/runtime.h"

#include <sched.h>

#include <atomic>
#include <cstdlib>
#include <unordered_map>

namespace pentad {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<std::string, std::shared_ptr<Table>> tables;
};

// It outlives every thread. Tables are dropped at exit all the same, which deletes their files.
Registry& registry() {
  static Registry* const instance = [] {
    std::atexit([] {
      std::lock_guard lock(registry().mutex);
      registry().tables.clear();
    });
    return new Registry;
  }();
  return *instance;
}

// Returns false if the warning is an error, whose message it then writes.
using WarningHandler = bool (*)(const char* table, int32_t symptom, char* message, size_t room);
std::atomic<WarningHandler> warning_handler{nullptr};

size_t default_threads() {
  const char* setting = std::getenv("TF_NUM_INTRAOP_THREADS");
  if (setting != nullptr && std::atoi(setting) > 0) return std::atoi(setting);
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return std::max(std::thread::hardware_concurrency(), 1u);
}

}  // namespace

void add_table(const std::string& handle, std::shared_ptr<Table> table) {
  std::lock_guard lock(registry().mutex);
  registry().tables[handle].swap(table);
}

std::shared_ptr<Table> find_table(const std::string& handle) {
  std::lock_guard lock(registry().mutex);
  const auto found = registry().tables.find(handle);
  if (found == registry().tables.end()) {
    throw Error(Fault::kMisuse,
                "this table was deleted. Keep a reference to it while a function uses it");
  }
  return found->second;
}

void drop_table(const std::string& handle) {
  std::unique_lock lock(registry().mutex);
  auto dropped = registry().tables.extract(handle);
  lock.unlock();
  dropped = {};
  release_kept();
}

extern "C" __attribute__((visibility("default"))) void pentad_on_warning(WarningHandler handler) {
  warning_handler = handler;
}

void warn(const Table& table, Symptom symptom) {
  const WarningHandler handler = warning_handler;
  if (handler == nullptr) return;
  char message[1024] = {};
  if (!handler(table.config().name.c_str(), int32_t(symptom), message, sizeof(message) - 1)) {
    throw Error(Fault::kMisuse, message);
  }
}

ThreadPool& pool(size_t threads) {
  static ThreadPool& instance = shared_pool(threads != 0 ? threads : default_threads());
  return instance;
}

}  // namespace pentad
