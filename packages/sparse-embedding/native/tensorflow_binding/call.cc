#include "tensorflow_binding/call.h"

#include <cstdio>
#include <sstream>

#include "c_binding/tables.h"
#include "tensorflow_binding/runtime.h"

namespace pentad {
namespace {

using tf::api;

tf::Code code_of(Fault fault) {
  switch (fault) {
    case Fault::kInvalid:
      return tf::kInvalidArgument;
    case Fault::kExhausted:
      return tf::kResourceExhausted;
    case Fault::kDamaged:
      return tf::kDataLoss;
    case Fault::kMisuse:
      return tf::kFailedPrecondition;
    case Fault::kIo:
      break;
  }
  return tf::kUnknown;
}

size_t byte_size(tf::Type type, Shape shape) {
  size_t bytes = api().DataTypeSize(type);
  for (size_t size : shape) bytes *= size;
  return bytes;
}

template <typename Add>
void add_each(tf::OpBuilder* builder, const char* list, Add add) {
  std::istringstream items(list);
  for (std::string item; std::getline(items >> std::ws, item, ',');) add(builder, item.c_str());
}

}  // namespace

StatusError current_error(const std::string& table) {
  const std::string prefix = table.empty() ? "" : "table '" + table + "': ";
  try {
    throw;
  } catch (const StatusError& error) {
    return error;
  } catch (const Error& error) {
    return {code_of(error.fault()), prefix + error.what()};
  } catch (const std::bad_alloc&) {
    return {tf::kResourceExhausted, prefix + kOutOfMemory};
  } catch (const std::exception& error) {
    return {tf::kInternal, prefix + error.what()};
  }
}

Call::Call(tf::Context* context) : context_(context), status_(api().NewStatus()) {}

Call::~Call() { api().DeleteStatus(status_); }

void Call::check_status() {
  const tf::Code code = api().GetCode(status_);
  if (code != tf::kOk) throw StatusError{code, api().Message(status_)};
}

size_t Call::list_length(size_t lists, size_t singles) const {
  return (api().NumInputs(context_) - singles) / lists;
}

const tf::Tensor* Call::next_input() {
  tf::Tensor* tensor = nullptr;
  api().GetInput(context_, input_++, &tensor, status_);
  check_status();
  held_.emplace_back(tensor, api().DeleteTensor);
  return tensor;
}

Column Call::column() {
  const tf::Tensor* tensor = next_input();
  size_t row_bytes = api().DataTypeSize(api().TensorType(tensor));
  require(api().NumDims(tensor) >= 1 && row_bytes != 0, "an input is not an array of numbers");
  for (int axis = 1; axis < api().NumDims(tensor); ++axis) row_bytes *= api().Dim(tensor, axis);
  return {static_cast<char*>(api().TensorData(tensor)), size_t(api().Dim(tensor, 0)), row_bytes};
}

std::vector<std::string> Call::strings() { return split_strings(array<uint8_t>()); }

std::string Call::handle() {
  const std::unique_ptr<tf::Buffer, void (*)(tf::Buffer*)> proto(api().NewBuffer(),
                                                                 api().DeleteBuffer);
  api().GetSerializedResourceHandleProto(context_, input_++, proto.get(), status_);
  check_status();
  return std::string(static_cast<const char*>(proto->data), proto->length);
}

std::shared_ptr<Table> Call::table() {
  std::shared_ptr<Table> found = find_table(handle());
  table_name_ = found->config().name;
  return found;
}

std::vector<std::shared_ptr<Table>> Call::tables(size_t count) {
  std::vector<std::shared_ptr<Table>> list;
  while (list.size() < count) list.push_back(table());
  if (count > 1) table_name_.clear();
  return list;
}

void* Call::allocate(Shape shape) {
  const tf::Type type = output_type();
  if (byte_size(type, shape) >= kRecycledFrom) {
    output_tensor(held_.emplace_back(borrow_tensor(type, shape)).get());
    return api().TensorData(held_.back().get());
  }
  const std::vector<int64_t> dims(shape.begin(), shape.end());
  tf::Tensor* tensor = api().AllocateOutput(context_, output_++, type, dims.data(), dims.size(),
                                            byte_size(type, shape), status_);
  check_status();
  held_.emplace_back(tensor, api().DeleteTensor);
  return api().TensorData(tensor);
}

void Call::output_tensor(tf::Tensor* tensor) {
  api().SetOutput(context_, output_++, tensor, status_);
  check_status();
}

bool Call::attempt(bool defer, const std::function<void()>& work) {
  int32_t* words = output<int32_t>({Failure::kWords});
  Failure failure;
  try {
    work();
  } catch (...) {
    if (!defer) throw;
    const StatusError error = current_error(table_name_);
    failure.code = error.code;
    error.message.copy(failure.message, sizeof(failure.message) - 1);
  }
  std::memcpy(words, &failure, sizeof(failure));
  return failure.code == tf::kOk;
}

void Call::fail() noexcept {
  try {
    const StatusError error = current_error(table_name_);
    api().SetStatus(status_, error.code, error.message.c_str());
  } catch (...) {
    api().SetStatus(status_, tf::kResourceExhausted, "out of memory");
  }
  api().OpKernelContext_Failure(context_, status_);
}

TensorPtr wrap(tf::Type type, Shape shape, void* data, void (*release)(void*, size_t, void*),
               void* argument) {
  const std::vector<int64_t> dims(shape.begin(), shape.end());
  return TensorPtr(api().NewTensor(type, dims.data(), dims.size(), data, byte_size(type, shape),
                                   release, argument),
                   api().DeleteTensor);
}

TensorPtr borrow_tensor(tf::Type type, Shape shape) {
  const auto release = [](void* data, size_t bytes, void*) { give_back(data, bytes); };
  return wrap(type, shape, borrow(byte_size(type, shape)), release, nullptr);
}

bool define(Signature signature, Effect effect, void (*compute)(void*, tf::Context*)) {
  if (!api().complete) return false;
  tf::OpBuilder* op = api().NewOpDefinitionBuilder(signature.name);
  add_each(op, signature.inputs, api().OpDefinitionBuilderAddInput);
  add_each(op, signature.outputs, api().OpDefinitionBuilderAddOutput);
  add_each(op, signature.attributes, api().OpDefinitionBuilderAddAttr);
  api().OpDefinitionBuilderSetIsStateful(op, effect == Effect::kStateful);
  api().OpDefinitionBuilderSetShapeInferenceFunction(op,
                                                     api().ShapeInferenceContextSetUnknownShape);
  tf::Status* status = api().NewStatus();
  api().RegisterOpDefinition(op, status);
  if (api().GetCode(status) == tf::kOk) {
    tf::KernelBuilder* kernel =
        api().NewKernelBuilder(signature.name, "CPU", nullptr, compute, nullptr);
    api().RegisterKernelBuilder(signature.name, kernel, status);
  }
  const bool registered = api().GetCode(status) == tf::kOk;
  if (!registered) std::fprintf(stderr, "pentad: %s\n", api().Message(status));
  api().DeleteStatus(status);
  return registered;
}

}  // namespace pentad
