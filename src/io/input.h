#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "io/files.h"

namespace voxlace::io {

/// Something that is read, by the name that messages give it.
struct Origin {
  std::string name;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail<ValueError>(printable(name), parts...);
  }

  /// Throws, naming the limit, if there are more than `limit` things.
  void check_limit(std::uint64_t count, std::string_view things, std::string_view limit_name,
                   std::uint64_t limit) const {
    if (count > limit) refuse(count, ' ', things, " are beyond ", limit_name, ", ", limit);
  }
};

/// Bytes on disk or in memory, which any thread may read at any offset. Copies share them.
class File : public Origin {
 public:
  /// Refuses an empty file. A pipe is read into memory.
  explicit File(const std::filesystem::path& path);
  File(std::string file_name, std::string bytes);
  /// The first `size` bytes of an open file.
  File(std::string file_name, std::shared_ptr<const int> descriptor, std::uint64_t size);

  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Both refuse a file that ends too soon.
  void read(std::uint64_t offset, std::span<char> target) const;
  [[nodiscard]] std::string read(std::uint64_t offset, std::uint64_t count) const;

 private:
  void check_range(std::uint64_t offset, std::uint64_t count) const;

  std::shared_ptr<const int> descriptor_;
  std::shared_ptr<const std::string> memory_;
  std::uint64_t size_ = 0;
};

/// Bytes that are read once, in order, through a small buffer. A view lasts until the next call.
class Input : public Origin {
 public:
  /// Fills the front of the span and says how much; 0 at the end.
  using Pull = std::function<std::size_t(std::span<char>)>;

  Input(std::string input_name, std::uint64_t most_bytes, Pull pull);
  explicit Input(const File& file, std::uint64_t offset = 0,
                 std::uint64_t count = std::numeric_limits<std::uint64_t>::max());
  /// `next` replaces the block with the following one, or returns false at the end.
  [[nodiscard]] static Input from_blocks(std::string name, std::uint64_t most_bytes,
                                         std::function<bool(std::string&)> next);

  /// At least `count` bytes, or all that are left.
  [[nodiscard]] std::string_view peek(std::size_t count) {
    if (end_ - begin_ < count) refill(count);
    return {buffer_.data() + begin_, end_ - begin_};
  }

  /// Exactly `count` bytes; both refuse an input that ends too soon.
  std::string_view take(std::size_t count) {
    const std::string_view bytes = peek(count);
    if (bytes.size() < count) refuse("the file is cut off");
    begin_ += count;
    position_ += count;
    return bytes.substr(0, count);
  }
  void skip(std::uint64_t count);

  [[nodiscard]] std::uint64_t position() const { return position_; }
  /// Exact for a file, and an upper bound for what is being decoded.
  [[nodiscard]] std::uint64_t left() const { return size_ - std::min(size_, position_); }

  /// Throws unless `count` things of `size` bytes each can be left.
  void check_fits(std::uint64_t count, std::string_view things, std::uint64_t size) const;
  /// The same for text, in which each thing is a line of `words` words.
  void check_lines_fit(std::uint64_t count, std::string_view things, std::uint64_t words) const;

 private:
  void refill(std::size_t count);
  void check_room(std::uint64_t count, std::string_view things, std::uint64_t room) const;

  Pull pull_;
  std::string buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::uint64_t position_ = 0;
  std::uint64_t size_;
};

/// What is read or written at a time: it stays in the processor's cache.
inline constexpr std::size_t kBlockBytes = std::size_t{1} << 16;

}  // namespace voxlace::io
