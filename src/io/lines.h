#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "io/input.h"

namespace voxlace::io {

/// Walks the lines of a text, which end in LF, CRLF or CR. Binary data may follow any of them.
class LineReader {
 public:
  /// Skips a byte-order mark, and decodes UTF-16 if that is what it marks.
  explicit LineReader(Input text);

  /// Moves to the next line that is not blank; false if there is none.
  bool next();
  /// As `next`, but refuses a header that has grown beyond its limit.
  bool next_in_header();

  /// The whole lines among the next `bytes`, up to an LF, for a caller that splits them.
  [[nodiscard]] std::string_view peek_lines(std::size_t bytes);
  /// Moves past the first `count` of those, which take `bytes`.
  void skip_lines(std::int64_t count, std::size_t bytes);

  [[nodiscard]] std::string_view line() const { return line_; }
  /// The line split at blanks.
  [[nodiscard]] const std::vector<std::string_view>& words();
  /// Counts from 1.
  [[nodiscard]] std::int64_t number() const { return number_; }
  /// A hint for a message about a line that lacks something.
  [[nodiscard]] std::string_view if_cut_off() const {
    return has_line_end_ ? "" : ": the file is cut off";
  }

  /// What follows this line. Where lines end in a bare CR, an LF after one is part of it.
  [[nodiscard]] Input& rest() { return input_; }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    input_.refuse("line ", number_, parts...);
  }

 private:
  bool next_of_any_kind();

  Input input_;
  std::string_view line_;
  std::vector<std::string_view> words_;
  std::int64_t number_ = 0;
  bool has_line_end_ = false;
  bool ends_in_bare_cr_ = false;
};

}  // namespace voxlace::io
