#include "tensorflow_binding/c_api.h"

#include <dlfcn.h>

#include <cstdio>

namespace pentad::tf {
namespace {

Api resolve() {
  void* library = dlopen("libtensorflow_framework.so.2", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) library = RTLD_DEFAULT;
  Api found;
  found.complete = true;
  const auto find = [&](const char* symbol) {
    void* address = dlsym(library, symbol);
    if (address == nullptr) std::fprintf(stderr, "pentad: TensorFlow lacks %s\n", symbol);
    found.complete &= address != nullptr;
    return address;
  };
#define PENTAD_RESOLVE(name, ...) \
  found.name = reinterpret_cast<decltype(found.name)>(find("TF_" #name));
  PENTAD_TF_FUNCTIONS(PENTAD_RESOLVE)
#undef PENTAD_RESOLVE
  return found;
}

}  // namespace

const Api& api() {
  static const Api resolved = resolve();
  return resolved;
}

}  // namespace pentad::tf
