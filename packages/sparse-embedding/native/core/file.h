// A file descriptor whose failures are errors that name the file.
#pragma once

#include "core/base.h"

namespace pentad {

// Throws for the current errno.
[[noreturn]] void fail_io(const std::string& action, const std::string& path);

class File {
 public:
  // `flags` are those of open(2).
  File(std::string path, int flags);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  void write(uint64_t offset, const void* data, size_t bytes) const;
  void read(uint64_t offset, void* data, size_t bytes) const;
  // Reads if that needs no wait for the disk. If not, it starts the disk on it and returns false.
  bool read_or_request(uint64_t offset, void* data, size_t bytes) const;
  void truncate(uint64_t bytes) const;
  void sync() const;
  uint64_t size() const;
  int descriptor() const { return descriptor_; }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
  int descriptor_;
};

}  // namespace pentad
