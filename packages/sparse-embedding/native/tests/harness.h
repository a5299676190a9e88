// The little that the core's tests need of a framework, so that a compiler alone can run them.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <optional>

#include "core/base.h"

#define CHECK(...)                                                                  \
  do {                                                                              \
    if (!(__VA_ARGS__)) {                                                           \
      std::fprintf(stderr, "%s:%d: false: %s\n", __FILE__, __LINE__, #__VA_ARGS__); \
      std::abort();                                                                 \
    }                                                                               \
  } while (false)

#define TEST(name)                                                      \
  void name();                                                          \
  [[maybe_unused]] const bool name##_is_listed = add_test(#name, name); \
  void name()

namespace pentad {

bool add_test(const char* name, void (*body)());

// Makes operator new fail once, after `count` more successes. A negative count turns that off.
void fail_allocation_after(long count);
// The largest request to operator new since the last call.
size_t take_largest_allocation();

// Feeds the checkpoint reader `rounds` altered files.
void fuzz_checkpoints(size_t rounds);

template <typename Body>
std::optional<Fault> fault_of(Body body) {
  try {
    body();
  } catch (const Error& error) {
    return error.fault();
  }
  return std::nullopt;
}

}  // namespace pentad
