#include "io/output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>

#include "core/interrupt.h"
#include "io/descriptor.h"

namespace voxlace::io {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kReadAndWrite = 0666;

/// Linux gives a nameless file its name through this folder.
constexpr const char* kDescriptors = "/proc/self/fd/";

int open_nameless([[maybe_unused]] const fs::path& folder) {
#ifdef O_TMPFILE
  if (access(kDescriptors, X_OK) == 0) {
    return open(folder.empty() ? "." : folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC,
                kReadAndWrite);
  }
#endif
  return -1;
}

}  // namespace

Output::Output(const fs::path& path) : Origin{path.string()} {
  std::error_code error;
  const fs::file_status older = fs::status(path, error);
  if (fs::exists(older) && !fs::is_regular_file(older)) {
    fail<FileError>(printable(name), "cannot be written: it is not a regular file");
  }
  // A link keeps pointing at the result.
  target_ = fs::exists(older) ? fs::canonical(path, error) : path;

  descriptor_ = open_nameless(target_.parent_path());
  const auto create = [&](const char* temporary) {
    descriptor_ = open(temporary, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, kReadAndWrite);
    return descriptor_ >= 0;
  };
  if (descriptor_ < 0 && !name_temporary(create)) fail_to_be("written", name);
  if (fs::exists(older)) fchmod(descriptor_, static_cast<mode_t>(older.permissions()));
}

Output::~Output() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

bool Output::name_temporary(const std::function<bool(const char*)>& create) {
  static std::atomic<std::uint64_t> count = 0;
  while (true) {
    const fs::path path = target_.parent_path() / (".voxlace-" + std::to_string(getpid()) + "-" +
                                                   std::to_string(count++) + ".tmp");
    if (create(path.c_str())) {
      temporary_ = path;
      return true;
    }
    if (errno != EEXIST) return false;
  }
}

void Output::write_at(std::uint64_t offset, std::string_view bytes) {
  constexpr std::size_t kMostAtOnce = std::size_t{1} << 24;
  while (!bytes.empty()) {
    check_interrupt();
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), std::min(bytes.size(), kMostAtOnce), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_be("written", name);
    bytes.remove_prefix(count);
    offset += count;
  }
  size_ = std::max(size_, offset);
}

File Output::contents() const {
  const int copy = fcntl(descriptor_, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) fail_to_be("read", name);
  return {name, shared_descriptor(copy), size_};
}

void Output::commit() {
  const std::string nameless = kDescriptors + std::to_string(descriptor_);
  const auto link = [&](const char* temporary) {
    return linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, temporary, AT_SYMLINK_FOLLOW) == 0;
  };
  if (fsync(descriptor_) != 0 || (temporary_.empty() && !name_temporary(link)) ||
      std::rename(temporary_.c_str(), target_.c_str()) != 0) {
    fail_to_be("written", name);
  }
  temporary_.clear();
}

}  // namespace voxlace::io
