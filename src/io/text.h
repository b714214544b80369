#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace voxlace::io {

/// ASCII letters in lower case, whatever the locale.
[[nodiscard]] std::string lowered(std::string_view text);

/// `text` if it is valid UTF-8, and else its reading as Latin-1.
[[nodiscard]] std::string as_utf8(std::string_view text);

/// UTF-8 on one line: control characters become \xNN.
[[nodiscard]] std::string printable(std::string_view text);

/// A file's or a user's text for a message: printable, shortened and in quotes.
[[nodiscard]] std::string in_quotes(std::string_view text);

/// White space, and the character that ends a DOS file.
[[nodiscard]] inline bool is_blank(char c) {
  return c <= ' ' && (c == ' ' || (c >= '\t' && c <= '\r') || c == '\x1a');
}

[[nodiscard]] inline std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

/// The number that is the whole of `word`. Reals include inf and nan, also as Windows prints them,
/// and may start with a plus.
[[nodiscard]] std::optional<double> parse_real(std::string_view word, char decimal_mark = '.');
[[nodiscard]] std::optional<std::int64_t> parse_integer(std::string_view word);

/// Appends the fewest digits that read back as `value`.
template <class Number>
void append_number(std::string& text, Number value) {
  char digits[32];
  text.append(digits, std::to_chars(digits, std::end(digits), value).ptr);
}

/// `name`, numbered if that makes it new to `taken`, which it joins.
[[nodiscard]] std::string claim_name(std::string name, std::set<std::string>& taken);

/// `name` as one word of ASCII that no header or spreadsheet takes for anything but a name.
[[nodiscard]] std::string as_word(std::string name);

template <class Range>
[[nodiscard]] std::string joined(const Range& words, std::string_view between = ", ") {
  std::string text;
  for (const auto& word : words) text.append(text.empty() ? "" : between).append(word);
  return text;
}

}  // namespace voxlace::io
