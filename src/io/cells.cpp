#include "io/cells.h"

#include <algorithm>

#include "io/text.h"

namespace voxlace::io {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

char other_mark(char mark) { return mark == '.' ? ',' : '.'; }

std::string_view take_digits(std::string_view& rest) {
  const std::string_view digits(rest.begin(), std::ranges::find_if_not(rest, is_digit));
  rest.remove_prefix(digits.size());
  return digits;
}

bool take_prefix(std::string_view& rest, std::string_view prefix) {
  const bool has_it = rest.starts_with(prefix);
  if (has_it) rest.remove_prefix(prefix.size());
  return has_it;
}

bool take_group_mark(std::string_view& rest, NumberStyle style) {
  // With the spaces that do not break, in UTF-8 and in Latin-1.
  for (const std::string_view mark : {" ", "'", "\u2019", "\u00a0", "\u202f", "\xa0"}) {
    if (take_prefix(rest, mark)) return true;
  }
  return style.has_groups && take_prefix(rest, std::string(1, other_mark(style.decimal_mark)));
}

std::optional<double> parse_unusual_number(std::string_view rest, NumberStyle style) {
  std::string plain = take_prefix(rest, "\u2212") || take_prefix(rest, "-") ? "-" : "";
  const std::string_view lead = take_digits(rest);
  plain += lead;
  while (!lead.empty() && lead.size() <= 3 && lead[0] != '0' && take_group_mark(rest, style)) {
    const std::string_view group = take_digits(rest);
    if (group.size() != 3) return {};
    plain += group;
  }
  for (const char c : rest) plain += c == 'D' || c == 'd' ? 'e' : c;
  return parse_real(plain, style.decimal_mark);
}

/// The quote that closes the one at the front, past any that are doubled.
std::size_t closing_quote(std::string_view text) {
  std::size_t at = text.find('"', 1);
  while (at != std::string_view::npos && text.substr(at + 1).starts_with('"'))
    at = text.find('"', at + 2);
  return at;
}

const char* end_of_cell(const char* cursor, const char* end, char separator) {
  if (separator == kBlanks) return std::find_if(cursor, end, [](char c) { return is_blank(c); });
  if (separator != kCommaAndBlank) return std::find(cursor, end, separator);
  while (cursor != end && (*cursor != ',' || (cursor + 1 != end && !is_blank(cursor[1])))) ++cursor;
  return cursor;
}

}  // namespace

bool split_cells(std::string_view line, char separator, std::vector<std::string_view>& cells) {
  cells.clear();
  const bool at_blanks = separator == kBlanks;
  const char* cursor = line.data();
  const char* const end = cursor + line.size();
  while (true) {
    while (cursor != end && is_blank(*cursor) && (at_blanks || *cursor != separator)) ++cursor;
    if (at_blanks && (cursor == end || *cursor == '#')) return true;
    const char* const start = cursor;
    if (cursor != end && *cursor == '"') {
      const std::size_t length = closing_quote({cursor, end});
      if (length == std::string_view::npos) return false;
      cursor += length;
    }
    cursor = end_of_cell(cursor, end, separator);
    std::string_view cell = trimmed({start, cursor});
    if (cell.size() > 1 && (cell[0] == '"' || cell[0] == '\'') && cell.back() == cell[0]) {
      cell = trimmed(cell.substr(1, cell.size() - 2));
    }
    cells.push_back(cell);
    if (cursor++ == end) return true;
  }
}

std::optional<double> parse_number(std::string_view cell, NumberStyle style) {
  // "1, 2, 3" is a list, not three numbers with decimal commas.
  if (cell.ends_with(',')) return {};
  const std::optional<double> value = parse_real(cell, style.decimal_mark);
  return value ? value : parse_unusual_number(cell, style);
}

bool is_missing(std::string_view cell) {
  constexpr std::string_view kWords[] = {"", "-", "?", "na", "n/a", "#n/a", "null", "none", "\\n"};
  return cell.size() <= 4 && std::ranges::count(kWords, lowered(cell)) > 0;
}

std::string_view decimal_hint(std::string_view cell, NumberStyle style) {
  if (!parse_number(cell, {other_mark(style.decimal_mark), true})) return "";
  return style.decimal_mark == '.' ? "; if the decimal mark is a comma, pass --decimal comma"
                                   : "; if the decimal mark is a point, pass --decimal point";
}

}  // namespace voxlace::io
