#include "io/points/text_dialect.h"

#include <cmath>
#include <utility>

#include "io/points/records.h"
#include "io/points/text_names.h"
#include "io/points/text_sample.h"

namespace voxlace::io {
namespace {

constexpr std::string_view kNameThem =
    "; name the columns with --fields, as in --fields id,x,y,z, or --fields id,y,x,z if the "
    "northing comes first";

/// Whether the cell is as large as a map coordinate, with either decimal mark.
bool is_far(std::string_view cell) {
  const auto size = [&](char mark) {
    return std::abs(parse_number(cell, {mark, true}).value_or(HUGE_VAL));
  };
  return is_number(cell) && std::min(size('.'), size(',')) >= kFarFromOrigin;
}

class DialectFinder {
 public:
  DialectFinder(const File& file, const ReadOptions& options)
      : file_(file), options_(options), lines_(sample_lines(file)), table_(best_table(lines_)) {}

  TextDialect find() && {
    if (!lines_.empty() && lowered(trimmed(lines_[0].text)).starts_with("ncols")) {
      file_.refuse("it is an Esri grid of heights, not a list of points; export it as XYZ");
    }
    check_field_count(file_, std::max(table_.width, table_.names.size()));
    dialect_.separator = table_.separator;
    if (table_.header != nullptr) dialect_.header = table_.header->text;
    if (table_.rows.empty()) return without_rows();
    const SampleLine* const title = find_first_line();
    dialect_.names = !options_.fields.empty()   ? given_names(file_, options_.fields, table_.width)
                     : table_.header != nullptr ? names_from_header()
                                                : names_by_position(title);
    leave_out_text();
    dialect_.numbers = number_style();
    return std::move(dialect_);
  }

 private:
  [[nodiscard]] bool is_pts() const { return extension_of(file_.name) == ".pts"; }

  [[nodiscard]] std::vector<std::string_view> cells_of(const SampleLine& line) const {
    std::vector<std::string_view> cells;
    split_cells(line.text, dialect_.separator, cells);
    return cells;
  }

  /// No line has three numbers: the file is empty of points, or they all have holes, or it is not
  /// one of points at all.
  TextDialect without_rows() {
    const auto count = lines_.empty() ? std::nullopt : parse_integer(trimmed(lines_[0].text));
    const bool has_no_points =
        std::ranges::all_of(lines_, is_comment, &SampleLine::text) || (count && is_pts());
    if (table_.header == nullptr && !has_no_points) {
      file_.refuse("none of its first ", lines_.size(), " lines has three numbers for x, y and z");
    }
    dialect_.names = table_.header != nullptr ? table_.names : pts_names(3);
    if (table_.header == nullptr) return std::move(dialect_);
    dialect_.first_line = table_.header->number + 1;
    const std::size_t mark = dialect_.header.find_first_of("\t;|,");
    dialect_.separator = mark == std::string::npos ? kBlanks : dialect_.header[mark];
    return std::move(dialect_);
  }

  /// Were it taken for a title, every later point would move up a place.
  [[nodiscard]] bool is_row_with_holes(std::span<const std::string_view> cells) const {
    const bool has_names = table_.names.size() == table_.width;
    if (cells.size() < table_.width || std::ranges::all_of(cells, &std::string_view::empty) ||
        (!has_names && lone_count(cells))) {
      return false;
    }
    for (std::size_t i = 0; i < table_.width; ++i) {
      const bool may_be_text = has_names && !axis_named(table_.names[i]);
      if (!may_be_text && !is_missing(cells[i]) && !is_number(cells[i])) return false;
    }
    return true;
  }

  /// A line above the first whole row may be a damaged row, which must not pass for a title.
  /// Returns the last title.
  const SampleLine* find_first_line() {
    const SampleLine* title = nullptr;
    const SampleLine* line = table_.header != nullptr ? table_.header + 1 : lines_.data();
    for (; line != table_.rows[0].line; ++line) {
      const std::vector<std::string_view> cells = cells_of(*line);
      if (is_comment(line->text)) continue;
      if (is_row_with_holes(cells)) break;
      if (lone_count(cells) || std::ranges::all_of(cells, is_missing)) continue;
      const auto numbers = std::ranges::count_if(cells, is_number);
      const bool is_like_a_row =
          numbers > 1 && (is_number(cells[0]) || cells.size() == table_.width);
      if (is_like_a_row || (table_.header != nullptr && numbers > 0)) break;
      title = line;
    }
    dialect_.first_line = line->number;
    return title;
  }

  [[nodiscard]] std::vector<std::string> names_from_header() const {
    if (table_.names.size() != table_.width) {
      file_.refuse("line ", table_.header->number, " names ", table_.names.size(),
                   " columns, but line ", table_.rows[0].line->number, " has ", table_.width,
                   " values", kNameThem);
    }
    std::vector<std::string> names = table_.names;
    std::set<std::string> taken;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty() && !is_unused(i)) names[i] = "column" + std::to_string(i);
      if (axis_named(names[i]) && !taken.insert(lowered(names[i])).second) {
        file_.refuse("two columns are named ", lowered(names[i]), kNameThem);
      }
      if (!names[i].empty() && !axis_named(names[i])) names[i] = claim_name(names[i], taken);
    }
    return names;
  }

  std::vector<std::string> names_by_position(const SampleLine* title) {
    if (title != nullptr && header_names(title->text, dialect_.separator).size() == table_.width) {
      file_.refuse("line ", title->number,
                   " looks like a header, but does not name x, y and z: ", in_quotes(title->text),
                   kNameThem);
    }
    if (is_pts() && !pts_names(table_.width).empty()) return pts_names(table_.width);
    const auto has_numbers = [&](std::size_t i) {
      return i < table_.width && !is_text(i) && !is_unused(i);
    };
    std::size_t x = 0;
    while (x < table_.width && !has_numbers(x)) ++x;
    if (!has_numbers(x + 1) || !has_numbers(x + 2)) {
      file_.refuse("it has no header, and its first numbers are not three columns", kNameThem);
    }
    if (has_numbers(x + 3)) check_for_point_numbers(x);
    check_for_header_in_comment(x);
    std::vector<std::string> names(table_.width);
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (is_unused(i)) continue;
      names[i] = i >= x && i < x + 3 ? column_name(i - x) : "column" + std::to_string(i);
    }
    return names;
  }

  template <class Test>
  [[nodiscard]] std::size_t count_cells(std::size_t column, const Test& test) const {
    return std::ranges::count_if(
        table_.rows, [&](const TextTable::Row& row) { return test(row.cells[column]); });
  }

  [[nodiscard]] bool is_unused(std::size_t column) const {
    return count_cells(column, [](std::string_view cell) { return !cell.empty(); }) == 0;
  }

  [[nodiscard]] bool is_text(std::size_t column) const {
    return 2 * count_cells(column, is_number) <
           table_.rows.size() - count_cells(column, is_missing);
  }

  /// Surveyors' files open each row with the point's number, and then have either axis first.
  void check_for_point_numbers(std::size_t x) {
    const std::size_t rows = table_.rows.size();
    std::set<std::int64_t> numbers;
    for (const TextTable::Row& row : table_.rows) {
      const std::int64_t number = parse_integer(row.cells[x]).value_or(-1);
      if (number < 0) return;
      numbers.insert(number);
    }
    const auto has_fraction = [](std::string_view cell) { return !parse_integer(cell); };
    const bool others_have_fractions =
        count_cells(x + 1, has_fraction) > 0 && count_cells(x + 2, has_fraction) > 0;
    if (others_have_fractions && count_cells(x + 1, is_far) == rows &&
        count_cells(x + 2, is_far) == rows) {
      file_.refuse("its rows have a point number before their map coordinates", kNameThem);
    }
    const bool are_consecutive = std::cmp_equal(*numbers.rbegin() - *numbers.begin(), rows - 1);
    if (rows > 3 && numbers.size() == rows && (are_consecutive || others_have_fractions)) {
      dialect_.warnings.push_back("its first column counts the rows, but was read as x" +
                                  std::string(kNameThem));
    }
  }

  /// A comment above the rows may be a header that was not understood.
  void check_for_header_in_comment(std::size_t x) {
    const SampleLine* const first = table_.rows[0].line;
    if (first == lines_.data() || !is_comment(first[-1].text)) return;
    const SampleLine& above = first[-1];
    const std::vector<std::string> names = header_names(lowered(above.text), dialect_.separator);
    std::string endings;
    for (const std::string& name : names) endings += name.empty() ? ' ' : name.back();
    const std::size_t axes = endings.find("xyz");  // as in "tx ty tz"
    // Between blanks, a remark too easily has a word for each column.
    const bool names_each_column = dialect_.separator != kBlanks && names.size() == table_.width &&
                                   std::ranges::none_of(names, is_number);
    if (axes == x || (axes == std::string::npos && !names_each_column)) return;
    dialect_.warnings.push_back("line " + std::to_string(above.number) +
                                " may be a header, but the first numbers were read as x, y and z" +
                                std::string(kNameThem));
  }

  void leave_out_text() {
    std::vector<std::string> left_out;
    for (std::size_t i = 0; i < table_.width; ++i) {
      std::string& name = dialect_.names[i];
      if (!name.empty() && !axis_named(name) && is_text(i))
        left_out.push_back(in_quotes(std::exchange(name, "")));
    }
    if (left_out.empty()) return;
    dialect_.warnings.push_back("columns that are not numbers were left out: " + joined(left_out));
  }

  /// "1,234" reads either way; "0,123", "1,5" and "1,234.5" each tell the decimal mark.
  [[nodiscard]] NumberStyle number_style() const {
    if (options_.decimal) return {*options_.decimal, true};
    int for_comma = 0;
    int for_point = 0;
    std::string open_comma;
    for (const TextTable::Row& row : table_.rows) {
      for (std::size_t i = 0; i < table_.width; ++i) {
        if (dialect_.names[i].empty()) continue;
        const bool with_point = parse_number(row.cells[i], {'.', true}).has_value();
        const bool with_comma = parse_number(row.cells[i], {',', true}).has_value();
        if (with_point != with_comma) ++(with_point ? for_point : for_comma);
        if (with_point && open_comma.empty() && row.cells[i].find(',') != std::string_view::npos) {
          open_comma = "line " + std::to_string(row.line->number) + ": " + in_quotes(row.cells[i]);
        }
      }
    }
    if (for_comma + for_point > 0) return {for_comma > for_point ? ',' : '.', true};
    if (open_comma.empty()) return {};
    if (dialect_.separator == ';') return {','};
    file_.refuse(
        open_comma,
        " may have a decimal comma or group thousands; pass --decimal comma or --decimal point");
  }

  const File& file_;
  const ReadOptions& options_;
  std::vector<SampleLine> lines_;
  TextTable table_;
  TextDialect dialect_;
};

}  // namespace

TextDialect find_dialect(const File& file, const ReadOptions& options) {
  return DialectFinder(file, options).find();
}

std::optional<std::int64_t> lone_count(std::span<const std::string_view> cells) {
  if (cells.empty() || !std::ranges::all_of(cells.subspan(1), &std::string_view::empty)) return {};
  const auto count = parse_integer(cells[0]);
  return count >= 0 ? count : std::nullopt;
}

}  // namespace voxlace::io
