#include "core/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace pentad {

void fail_io(const std::string& action, const std::string& path) {
  const int code = errno;
  const std::string what =
      "cannot " + action + " " + path + ": " + std::generic_category().message(code);
  if (code == ENOSPC || code == EDQUOT || code == EFBIG) {
    throw Error(Fault::kExhausted, "the disk is full: " + what + ". Free some space and try again");
  }
  throw Error(Fault::kIo, what);
}

File::File(std::string path, int flags)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_io("open", path_);
}

File::~File() { close(descriptor_); }

void File::write(uint64_t offset, const void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count =
        pwrite(descriptor_, static_cast<const char*>(data) + done, bytes - done, offset + done);
    if (count < 0 && errno != EINTR) fail_io("write", path_);
    if (count > 0) done += count;
  }
}

void File::read(uint64_t offset, void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor_, static_cast<char*>(data) + done, bytes - done, offset + done);
    if (count == 0) throw Error(Fault::kDamaged, path_ + " is shorter than it should be");
    if (count < 0 && errno != EINTR) fail_io("read", path_);
    if (count > 0) done += count;
  }
}

bool File::read_or_request(uint64_t offset, void* data, size_t bytes) const {
  const iovec into{data, bytes};
  const ssize_t count = preadv2(descriptor_, &into, 1, offset, RWF_NOWAIT);
  if (count == ssize_t(bytes)) return true;
  if (count >= 0 || errno == EAGAIN) posix_fadvise(descriptor_, offset, bytes, POSIX_FADV_WILLNEED);
  return false;
}

void File::truncate(uint64_t bytes) const {
  if (ftruncate(descriptor_, bytes) != 0) fail_io("shorten", path_);
}

void File::sync() const {
  if (fsync(descriptor_) != 0) fail_io("write", path_);
}

uint64_t File::size() const {
  struct stat status;
  if (fstat(descriptor_, &status) != 0) fail_io("read", path_);
  return status.st_size;
}

}  // namespace pentad
