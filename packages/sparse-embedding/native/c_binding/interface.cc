#include "c_binding/interface.h"

#include <cstdio>

namespace pentad {
namespace {

thread_local char message[1024];

}  // namespace

void call_back(Callback callback, const void* given, size_t given_size, void* wanted,
               size_t wanted_size) {
  bool done = false;
  callback(given, given_size, wanted, wanted_size, &done);
  if (!done) throw Error(Fault::kMisuse, "the call was interrupted");
}

int current_status(const Table* table) noexcept {
  const auto status = [&](Fault fault, const char* what) {
    if (table == nullptr) {
      std::snprintf(message, sizeof(message), "%s", what);
    } else {
      std::snprintf(message, sizeof(message), "table '%s': %s", table->config().name.c_str(), what);
    }
    return int(fault) + 1;
  };
  try {
    throw;
  } catch (const Error& error) {
    return status(error.fault(), error.what());
  } catch (const std::bad_alloc&) {
    return status(Fault::kExhausted, kOutOfMemory);
  } catch (const std::exception& error) {
    return status(Fault::kMisuse, error.what());
  }
}

PENTAD_EXPORT const char* pentad_error() { return message; }

PENTAD_EXPORT int pentad_release(AnyHandle* handle) {
  delete handle;
  return 0;
}

PENTAD_EXPORT int pentad_borrow(size_t bytes, void** data) {
  return guarded([&] { *data = borrow(bytes); });
}

PENTAD_EXPORT int pentad_give_back(void* data, size_t bytes) {
  return guarded([&] { give_back(data, bytes); });
}

}  // namespace pentad
