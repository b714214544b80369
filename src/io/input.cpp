#include "io/input.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>
#include "core/interrupt.h"
#include "io/descriptor.h"

namespace voxlace::io {
namespace {

std::string read_pipe(int descriptor, std::string_view name) {
  std::string bytes;
  std::string block(kBlockBytes, '\0');
  while (const ssize_t count = ::read(descriptor, block.data(), block.size())) {
    if (count < 0 && errno != EINTR) fail_to_be("read", name);
    if (count > 0) bytes.append(block, 0, count);
    check_interrupt();
  }
  return bytes;
}

}  // namespace

File::File(const std::filesystem::path& path) : Origin{path.string()} {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_to_be("read", name);
  descriptor_ = shared_descriptor(descriptor);
  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail_to_be("read", name);
  if (!S_ISREG(status.st_mode))
    memory_ = std::make_shared<std::string>(read_pipe(descriptor, name));
  size_ = memory_ ? memory_->size() : status.st_size;
  if (size_ == 0) refuse("the file is empty");
}

File::File(std::string file_name, std::string bytes)
    : Origin{std::move(file_name)},
      memory_(std::make_shared<std::string>(std::move(bytes))),
      size_(memory_->size()) {}

File::File(std::string file_name, std::shared_ptr<const int> descriptor, std::uint64_t size)
    : Origin{std::move(file_name)}, descriptor_(std::move(descriptor)), size_(size) {}

void File::check_range(std::uint64_t offset, std::uint64_t count) const {
  if (offset > size_ || count > size_ - offset) {
    refuse("the file is cut off: it has ", size_, " bytes, but needs ", count, " at byte ", offset);
  }
}

void File::read(std::uint64_t offset, std::span<char> target) const {
  check_range(offset, target.size());
  if (memory_) {
    std::copy_n(memory_->data() + offset, target.size(), target.data());
    return;
  }
  for (std::size_t done = 0; done < target.size();) {
    const ssize_t count = pread(*descriptor_, &target[done], target.size() - done, offset + done);
    if (count == 0) refuse("the file was cut off while it was read");
    if (count < 0 && errno != EINTR) fail_to_be("read", name);
    if (count > 0) done += count;
  }
}

std::string File::read(std::uint64_t offset, std::uint64_t count) const {
  check_range(offset, count);
  std::string bytes(count, '\0');
  read(offset, bytes);
  return bytes;
}

Input::Input(std::string input_name, std::uint64_t most_bytes, Pull pull)
    : Origin{std::move(input_name)}, pull_(std::move(pull)), size_(most_bytes) {}

Input::Input(const File& file, std::uint64_t offset, std::uint64_t count)
    : Origin{file.name}, size_(std::min(count, file.size() - std::min(offset, file.size()))) {
  pull_ = [file, offset, end = offset + size_](std::span<char> target) mutable {
    target = target.first(std::min<std::uint64_t>(target.size(), end - offset));
    if (!target.empty()) file.read(offset, target);
    offset += target.size();
    return target.size();
  };
}

Input Input::from_blocks(std::string name, std::uint64_t most_bytes,
                         std::function<bool(std::string&)> next) {
  return {std::move(name), most_bytes,
          [next = std::move(next), block = std::string(),
           used = std::size_t{0}](std::span<char> target) mutable -> std::size_t {
            for (; used == block.size(); used = 0) {
              if (!next(block)) return 0;
            }
            const std::size_t count = block.copy(target.data(), target.size(), used);
            used += count;
            return count;
          }};
}

void Input::refill(std::size_t count) {
  if (!pull_) return;
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  // With a byte to spare, the last pull finds the end, where checksums are compared.
  const std::size_t capacity = std::min<std::uint64_t>(std::max(count, kBlockBytes), left() + 1);
  if (buffer_.size() < capacity) buffer_.resize(capacity);
  while (pull_ && end_ < std::min(count, buffer_.size())) {
    check_interrupt();
    const std::size_t pulled = pull_(std::span(buffer_).subspan(end_));
    end_ += pulled;
    if (pulled == 0) pull_ = nullptr;
  }
}

void Input::skip(std::uint64_t count) {
  while (count > 0) count -= take(std::min<std::uint64_t>(count, kBlockBytes)).size();
}

void Input::check_room(std::uint64_t count, std::string_view things, std::uint64_t room) const {
  if (count > room) {
    refuse("the file is cut off: its header declares ", count, ' ', things,
           ", but there is room for only ", room);
  }
}

void Input::check_fits(std::uint64_t count, std::string_view things, std::uint64_t size) const {
  if (size > 0) check_room(count, things, left() / size);
}

void Input::check_lines_fit(std::uint64_t count, std::string_view things,
                            std::uint64_t words) const {
  // A word takes a character and a blank, but the last line end may be missing.
  if (words > 0) check_room(count, things, (left() + 1) / (2 * words));
}

}  // namespace voxlace::io
