// What TensorFlow's C API does not offer an operator: a place for resources, warnings and threads.
#pragma once

#include "core/table.h"

namespace pentad {

void add_table(const std::string& handle, std::shared_ptr<Table> table);
std::shared_ptr<Table> find_table(const std::string& handle);
void drop_table(const std::string& handle);

// Has Python issue the warning. It throws if Python's filters make that an error.
void warn(const Table& table, Symptom symptom);

// The pool that all tables share. The first call fixes its size; zero means every usable core.
ThreadPool& pool(size_t threads = 0);

}  // namespace pentad
