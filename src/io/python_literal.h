#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace voxlace::io {

/// A value in a NumPy header, which is written in Python.
struct PythonLiteral {
  /// A string's contents, or a bare word such as True or 12.
  std::string text;
  /// The items of a tuple or list; for a dict, its keys and values in turn.
  std::vector<PythonLiteral> items;
  bool is_sequence = false;

  /// A dict's value for `key`, or null.
  [[nodiscard]] const PythonLiteral* find(std::string_view key) const;
};

/// The literal that `text` starts with; nothing if it is malformed, huge or deeply nested.
[[nodiscard]] std::optional<PythonLiteral> parse_python_literal(std::string_view text);

/// `text` as a Python string, in quotes.
[[nodiscard]] std::string python_string(std::string_view text);

}  // namespace voxlace::io
