// What TensorFlow's C API does not offer an operator: a place for resources, and threads.
#pragma once

#include "core/table.h"

namespace pentad {

void add_table(const std::string& handle, std::shared_ptr<Table> table);
std::shared_ptr<Table> find_table(const std::string& handle);
void drop_table(const std::string& handle);

// The pool that all tables share. The first call fixes its size; zero means every usable core.
ThreadPool& pool(size_t threads = 0);

}  // namespace pentad
