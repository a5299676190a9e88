// The part of TensorFlow's stable C API that the operators use. It is looked up in the library
// that is already loaded, so one binary serves every release and the build needs no headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pentad::tf {

struct Status;
struct Tensor;
struct Context;
struct Construction;
struct OpBuilder;
struct KernelBuilder;
struct ShapeContext;

struct Buffer {
  const void* data;
  size_t length;
  void (*deallocate)(void*, size_t);
};

enum Type : int { kFloat = 1, kInt32 = 3, kUint8 = 4, kInt64 = 9, kBool = 10 };

enum Code : int {
  kOk = 0,
  kUnknown = 2,
  kInvalidArgument = 3,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kInternal = 13,
  kDataLoss = 15,
};

#define PENTAD_TF_FUNCTIONS(F)                                                                \
  F(NewStatus, Status*())                                                                     \
  F(DeleteStatus, void(Status*))                                                              \
  F(SetStatus, void(Status*, Code, const char*))                                              \
  F(GetCode, Code(const Status*))                                                             \
  F(Message, const char*(const Status*))                                                      \
  F(NewBuffer, Buffer*())                                                                     \
  F(DeleteBuffer, void(Buffer*))                                                              \
  F(NewTensor,                                                                                \
    Tensor*(Type, const int64_t*, int, void*, size_t, void (*)(void*, size_t, void*), void*)) \
  F(DeleteTensor, void(Tensor*))                                                              \
  F(TensorType, Type(const Tensor*))                                                          \
  F(TensorData, void*(const Tensor*))                                                         \
  F(TensorByteSize, size_t(const Tensor*))                                                    \
  F(NumDims, int(const Tensor*))                                                              \
  F(Dim, int64_t(const Tensor*, int))                                                         \
  F(DataTypeSize, size_t(Type))                                                               \
  F(StepId, int64_t(Context*))                                                                \
  F(NumInputs, int(Context*))                                                                 \
  F(NumOutputs, int(Context*))                                                                \
  F(GetInput, void(Context*, int, Tensor**, Status*))                                         \
  F(SetOutput, void(Context*, int, const Tensor*, Status*))                                   \
  F(ExpectedOutputDataType, Type(Context*, int))                                              \
  F(AllocateOutput, Tensor*(Context*, int, Type, const int64_t*, int, size_t, Status*))       \
  F(GetSerializedResourceHandleProto, void(Context*, int, Buffer*, Status*))                  \
  F(OpKernelContext_Failure, void(Context*, Status*))                                         \
  F(NewOpDefinitionBuilder, OpBuilder*(const char*))                                          \
  F(OpDefinitionBuilderAddAttr, void(OpBuilder*, const char*))                                \
  F(OpDefinitionBuilderAddInput, void(OpBuilder*, const char*))                               \
  F(OpDefinitionBuilderAddOutput, void(OpBuilder*, const char*))                              \
  F(OpDefinitionBuilderSetIsStateful, void(OpBuilder*, bool))                                 \
  F(OpDefinitionBuilderSetShapeInferenceFunction,                                             \
    void(OpBuilder*, void (*)(ShapeContext*, Status*)))                                       \
  F(ShapeInferenceContextSetUnknownShape, void(ShapeContext*, Status*))                       \
  F(RegisterOpDefinition, void(OpBuilder*, Status*))                                          \
  F(NewKernelBuilder, KernelBuilder*(const char*, const char*, void* (*)(Construction*),      \
                                     void (*)(void*, Context*), void (*)(void*)))             \
  F(RegisterKernelBuilder, void(const char*, KernelBuilder*, Status*))

template <typename Signature>
using Pointer = Signature*;

struct Api {
#define PENTAD_DECLARE(name, ...) Pointer<__VA_ARGS__> name = nullptr;
  PENTAD_TF_FUNCTIONS(PENTAD_DECLARE)
#undef PENTAD_DECLARE
  bool complete = false;
};

const Api& api();

}  // namespace pentad::tf
