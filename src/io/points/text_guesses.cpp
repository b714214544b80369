#include "io/points/text_guesses.h"

#include <cmath>
#include <utility>

#include "io/points/records.h"
#include "io/points/text_names.h"

namespace voxlace::io {
namespace {

bool is_whole(std::string_view cell) { return parse_integer(cell).has_value(); }

bool has_fraction(std::string_view cell) { return is_number(cell) && !is_whole(cell); }

/// Whether the cell is as large as a map coordinate, with either decimal mark.
bool is_far(std::string_view cell) {
  const auto size = [&](char mark) {
    return std::abs(parse_number(cell, {mark, true}).value_or(HUGE_VAL));
  };
  return is_number(cell) && std::min(size('.'), size(',')) >= kFarFromOrigin;
}

bool has_leading_zero(std::string_view cell) {
  return cell.size() > 1 && cell[0] == '0' && cell[1] >= '0' && cell[1] <= '9';
}

}  // namespace

void take_numbered_header(const Origin& origin, TextTable& table, bool has_given_names) {
  if (table.rows.empty()) return;
  const auto cells = std::span(table.rows[0].cells).first(table.width);
  const std::size_t x = std::ranges::find_if(cells, is_number) - cells.begin();
  const std::int64_t start = parse_integer(cells[x]).value_or(-1);
  // Columns that were added to the frame later have names.
  std::size_t named = cells.size();
  while (named > x + 3 && !is_number(cells[named - 1]) && !is_missing(cells[named - 1])) --named;
  for (std::size_t i = x; i < named; ++i) {
    if (start < 0 || cells[i] != std::to_string(start + (i - x))) return;
  }

  // The column of the frame's index has no name, but a value in each later row.
  const std::size_t later_rows = table.rows.size() - 1;
  const auto is_filled = [](std::string_view cell) { return !cell.empty(); };
  const bool has_index = x > 0 && later_rows > 0 &&
                         (cells[0].empty() ? table.count_cells(0, is_filled)
                                           : table.count_cells(0, is_number)) == later_rows;
  if (!has_index) {
    if (x > 0 || start != 0 || later_rows == 0) return;
    // Whatever writes 1.0 for a point's value does not write 1 too.
    bool is_alone = table.count_cells(0, has_fraction) > 0;
    for (std::size_t i = 0; i < 3; ++i) is_alone = is_alone && table.count_cells(i, is_whole) == 1;
    if (!is_alone || table.separator == kBlanks) {
      if (has_given_names || (!is_alone && table.separator == kBlanks)) return;
      origin.refuse("line ", table.rows[0].line->number,
                    " may be a point, or the numbers of the columns; if it is a point, name the "
                    "columns with --fields, and if not, delete it");
    }
  }
  table.header = table.rows[0].line;
  table.names.assign(table.width, "");
  for (std::size_t axis = 0; axis < 3; ++axis) table.names[x + axis] = column_name(axis);
  for (std::size_t i = named; i < cells.size(); ++i) table.names[i] = cells[i];
  table.rows.erase(table.rows.begin());
}

void check_for_point_numbers(const Origin& origin, const TextTable& table, std::size_t x) {
  std::set<std::int64_t> numbers;
  for (const TextTable::Row& row : table.rows) {
    if (is_missing(row.cells[x])) continue;
    const std::int64_t number = parse_integer(row.cells[x]).value_or(-1);
    if (number < 0) return;
    numbers.insert(number);
  }
  if (numbers.empty()) return;
  const std::size_t rows = table.rows.size();
  const bool others_have_fractions =
      table.count_cells(x + 1, has_fraction) > 0 && table.count_cells(x + 2, has_fraction) > 0;
  if (others_have_fractions && table.count_cells(x + 1, is_far) == rows &&
      table.count_cells(x + 2, is_far) == rows) {
    origin.refuse("its rows have a point number before their map coordinates", kNameThem);
  }
  const bool are_distinct = numbers.size() == table.count_cells(x, is_whole);
  const bool are_consecutive =
      std::cmp_equal(*numbers.rbegin() - *numbers.begin(), numbers.size() - 1);
  if (rows > 3 && are_distinct && (are_consecutive || others_have_fractions)) {
    origin.refuse("its first column may be x, or may count the rows", kNameThem);
  }
}

void check_for_cut_numbers(const Origin& origin, const TextTable& table, std::size_t x) {
  if (table.separator != ',') return;
  const std::size_t rows = table.rows.size();
  // No number starts with a zero, but decimals and groups of thousands do. Decimals also have a
  // fixed number of digits, and no sign.
  bool is_cut = false;
  for (std::size_t i = x + 1; i < x + 4; ++i) {
    is_cut = is_cut || (table.count_cells(i, has_leading_zero) > 0 &&
                        table.count_cells(x, has_leading_zero) == 0 &&
                        table.count_cells(i - 1, is_whole) == rows);
  }
  const std::size_t digits = table.rows[0].cells[x + 1].size();
  const auto is_decimals = [&](std::string_view cell) {
    return cell.size() == digits && cell.find_first_not_of("0123456789") == std::string_view::npos;
  };
  bool are_pairs = table.width >= x + 6 && digits > 1;
  for (std::size_t i = x; are_pairs && i < x + 6; i += 2) {
    are_pairs =
        table.count_cells(i, is_whole) == rows && table.count_cells(i + 1, is_decimals) == rows;
  }
  if (!is_cut && !are_pairs) return;
  origin.refuse(
      "its commas may stand inside numbers as well as between them; save it with "
      "semicolons between the columns or, if each cell is a whole value, name the columns with "
      "--fields");
}

void check_for_header_in_comment(const Origin& origin, const TextTable& table,
                                 const SampleLine& above, std::size_t x) {
  if (!is_comment(above.text)) return;
  const std::vector<std::string> names = header_names(above.text, table.separator);
  std::string endings;
  for (const std::string& name : names) endings += name.empty() ? ' ' : name.back();
  const std::size_t axes = lowered(endings).find("xyz");  // as in "tx ty tz"
  const bool has_axes = axes != std::string::npos;
  // Words before the names, as in "Columns: x y z", are a label.
  const bool is_in_place =
      has_axes && (axes == x || table.width == 3 || names.size() - axes == table.width - x ||
                   (axes > 0 && names[axes - 1].ends_with(':')));
  // Between blanks, a remark too easily has a word for each column.
  const bool names_each_column = table.separator != kBlanks && names.size() == table.width &&
                                 std::ranges::none_of(names, is_number) && may_be_header(names);
  if (is_in_place || (!has_axes && !names_each_column)) return;
  origin.refuse("line ", above.number, " may be a header, but does not name x, y and z for these ",
                table.width, " columns: ", in_quotes(above.text), kNameThem);
}

}  // namespace voxlace::io
