// One run of an operator: typed access to its inputs and outputs, in the order of their
// declaration.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <vector>

#include "core/table.h"
#include "tensorflow_binding/c_api.h"

namespace pentad {

template <typename T>
constexpr tf::Type type_of() {
  if constexpr (std::is_same_v<T, float>) return tf::kFloat;
  if constexpr (std::is_same_v<T, int32_t>) return tf::kInt32;
  if constexpr (std::is_same_v<T, int64_t>) return tf::kInt64;
  if constexpr (std::is_same_v<T, bool>) return tf::kBool;
  return tf::kUint8;
}

using Shape = std::initializer_list<size_t>;
using TensorPtr = std::shared_ptr<tf::Tensor>;

// A tensor of any type, seen as rows of bytes.
struct Column {
  char* data;
  size_t rows, row_bytes;
};

// An error as data, so that it can travel to the other workers.
struct Failure {
  static constexpr size_t kWords = 128;
  tf::Code code = tf::kOk;
  char message[4 * (kWords - 1)] = {};
};

// An error with its TensorFlow status.
struct StatusError {
  tf::Code code;
  std::string message;
};

// Describes the exception being handled.
StatusError current_error(const std::string& table);

class Call {
 public:
  explicit Call(tf::Context* context);
  ~Call();

  // The length of each of an operator's `lists` of inputs, beside its `singles`.
  size_t list_length(size_t lists, size_t singles) const;
  size_t outputs() const { return tf::api().NumOutputs(context_); }
  // Tells one run of a function or a session from the others.
  int64_t run_id() const { return tf::api().StepId(context_); }

  Column column();
  template <typename T>
  Span<const T> array() {
    const tf::Tensor* tensor = next_input();
    require(tf::api().TensorType(tensor) == type_of<T>(), "an input has the wrong type");
    return {static_cast<const T*>(tf::api().TensorData(tensor)),
            tf::api().TensorByteSize(tensor) / sizeof(T)};
  }
  template <typename T>
  T scalar() {
    const Span<const T> values = array<T>();
    require(values.size == 1, "an input is not a scalar");
    return values[0];
  }
  template <typename T>
  std::vector<Span<const T>> arrays(size_t count) {
    std::vector<Span<const T>> list;
    while (list.size() < count) list.push_back(array<T>());
    return list;
  }
  // Bytes that hold strings, each ended by a zero.
  std::vector<std::string> strings();
  void skip() { ++input_; }

  // What tells a resource handle from every other.
  std::string handle();
  std::shared_ptr<Table> table();
  std::vector<std::shared_ptr<Table>> tables(size_t count);

  // The next output, of the type that the operator declares. It is not zeroed.
  void* allocate(Shape shape);
  template <typename T>
  T* output(Shape shape) {
    require(output_type() == type_of<T>(), "an output has the wrong type");
    return static_cast<T*>(allocate(shape));
  }
  template <typename T, typename Items>
  void output_copy(const Items& items) {
    std::copy(items.begin(), items.end(), output<T>({size_t(items.end() - items.begin())}));
  }
  void output_tensor(tf::Tensor* tensor);
  tf::Type output_type() const { return tf::api().ExpectedOutputDataType(context_, output_); }

  // Runs `work`. With `defer`, its error is not raised, but becomes the next output.
  bool attempt(bool defer, const std::function<void()>& work);
  void fail() noexcept;

 private:
  const tf::Tensor* next_input();
  void check_status();

  tf::Context* context_;
  tf::Status* status_;
  std::vector<TensorPtr> held_;
  std::string table_name_;
  int input_ = 0, output_ = 0;
};

// A tensor over `data`, which calls release(data, bytes, argument) when the last user is done.
TensorPtr wrap(tf::Type type, Shape shape, void* data, void (*release)(void*, size_t, void*),
               void* argument);
// An uninitialized tensor in recycled memory.
TensorPtr borrow_tensor(tf::Type type, Shape shape);

// Each list is separated by commas.
struct Signature {
  const char *name, *inputs, *outputs, *attributes = "";
};

enum class Effect { kPure, kStateful };

bool define(Signature signature, Effect effect, void (*compute)(void*, tf::Context*));

// Registers an operator and its CPU kernel.
template <void (*Kernel)(Call&)>
bool define(Signature signature, Effect effect = Effect::kStateful) {
  return define(signature, effect, [](void*, tf::Context* context) {
    Call call(context);
    try {
      Kernel(call);
    } catch (...) {
      call.fail();
    }
  });
}

}  // namespace pentad
