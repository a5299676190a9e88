// Arrays that grow without copying, and scratch space that is not zeroed.
#pragma once

#include <algorithm>
#include <memory>
#include <type_traits>
#include <utility>

#include "core/base.h"
#include "core/recycling.h"

namespace pentad {

// Zeroed bytes, aligned to a cache line. A large region is an anonymous mapping on huge pages: it
// grows by moving page tables, and only the pages that are touched take memory.
class Region {
 public:
  Region() = default;
  Region(Region&& other) noexcept { swap(other); }
  Region& operator=(Region&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Region();

  // Makes room for at least `bytes` and keeps the contents, or throws std::bad_alloc.
  void grow(size_t bytes);
  void* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  void swap(Region& other) {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  void* data_ = nullptr;
  size_t size_ = 0;
};

template <typename T>
class Array {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  void reserve(size_t count) {
    const size_t bytes = count * sizeof(T), held = region_.size();
    // A large region grows cheaply, and a large margin could exceed the process's limit.
    const size_t margin = held / (held >> 28 == 0 ? 2 : 8);
    if (bytes > held) region_.grow(std::max(bytes, held + margin));
  }
  size_t capacity() const { return region_.size() / sizeof(T); }
  T* data() const { return static_cast<T*>(region_.data()); }
  T& operator[](size_t i) const { return data()[i]; }

 private:
  Region region_;
};

// An uninitialized array for the length of one call.
template <typename T>
class Scratch {
  static_assert(std::is_trivial_v<T>);

 public:
  Scratch() : Scratch(nullptr, 0) {}
  explicit Scratch(size_t count) : Scratch(borrow(count * sizeof(T)), count) {}
  T* data() const { return items_.get(); }
  size_t size() const { return items_.get_deleter().count; }
  T& operator[](size_t i) const { return items_[i]; }

 private:
  struct GiveBack {
    size_t count;
    void operator()(T* items) const { give_back(items, count * sizeof(T)); }
  };

  Scratch(void* items, size_t count) : items_(static_cast<T*>(items), GiveBack{count}) {}

  std::unique_ptr<T[], GiveBack> items_;
};

// Makes sure that `extra` more push_backs cannot throw, at amortized constant cost.
template <typename Vector>
void reserve_more(Vector& items, size_t extra) {
  const size_t needed = items.size() + extra;
  if (needed > items.capacity()) items.reserve(needed + items.size() / 2);
}

}  // namespace pentad
