#pragma once

#include <optional>
#include <string_view>
#include <vector>

// Cells and numbers as people and spreadsheets write them.

namespace voxlace::io {

/// As a separator: any run of blanks.
inline constexpr char kBlanks = ' ';
/// As a separator: a comma that a blank follows, since other commas are inside numbers.
inline constexpr char kCommaAndBlank = '\0';

/// Replaces `cells` with those of `line`, less their quotes and outer blanks. False if a quote is
/// still open at the end.
bool split_cells(std::string_view line, char separator, std::vector<std::string_view>& cells);

struct NumberStyle {
  char decimal_mark = '.';
  /// Whether the other mark may group thousands, as spaces and apostrophes always may.
  bool has_groups = false;
};

/// Also takes Fortran's D for an exponent, and a typographic minus.
[[nodiscard]] std::optional<double> parse_number(std::string_view cell, NumberStyle style);

/// An empty cell, or a word for one, such as NA or null.
[[nodiscard]] bool is_missing(std::string_view cell);

/// What to add to a message about a cell that is no number in `style`: a flag, if one would help.
[[nodiscard]] std::string_view decimal_hint(std::string_view cell, NumberStyle style);

}  // namespace voxlace::io
