#include "io/points/text_dialect.h"

#include <utility>

#include "io/points/records.h"
#include "io/points/text_guesses.h"
#include "io/points/text_names.h"
#include "io/points/text_sample.h"

namespace voxlace::io {
namespace {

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
    if (table_.header == nullptr) take_numbered_header(file_, table_, !options_.fields.empty());
    if (table_.header != nullptr) dialect_.header = table_.header->text;
    if (table_.rows.empty()) return without_rows();
    const SampleLine* const title = find_first_line();
    dialect_.names = !options_.fields.empty()   ? given_names(file_, options_.fields, table_.width)
                     : table_.header != nullptr ? names_from_header()
                                                : names_by_position(title);
    leave_out_text();
    dialect_.numbers = number_style();
    for (std::size_t i = 0; i < table_.width; ++i) dialect_.dtypes.push_back(dtype_of_column(i));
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
    dialect_.dtypes.assign(dialect_.names.size(), DType::float64);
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

  /// A dash stands for no unit, and in some files for no value.
  [[nodiscard]] bool is_row_of_dashes(const SampleLine& line) const {
    const std::vector<std::string_view> cells = cells_of(line);
    return std::ranges::count(cells, "-") >= 3 && std::ranges::none_of(cells, is_number);
  }

  void check_dashes_are_units(const SampleLine& units) const {
    for (const SampleLine* line = &units + 1; line != lines_.data() + lines_.size(); ++line) {
      if (!is_row_of_dashes(*line) || line[-1].text == dialect_.header) continue;
      file_.refuse("line ", units.number, " may be a row of units, or a missing point like line ",
                   line->number, "; delete it, or write NaN for its dashes");
    }
  }

  /// A line above the first whole row may be a damaged row, which must not pass for a title.
  /// Returns the last title.
  const SampleLine* find_first_line() {
    const SampleLine* title = nullptr;
    const SampleLine* line = table_.header != nullptr ? table_.header + 1 : lines_.data();
    for (; line != table_.rows[0].line; ++line) {
      const std::vector<std::string_view> cells = cells_of(*line);
      if (is_comment(line->text)) continue;
      if (is_row_of_dashes(*line)) {
        check_dashes_are_units(*line);
        continue;
      }
      if (is_row_with_holes(cells)) break;
      if (lone_count(cells) || std::ranges::all_of(cells, is_missing)) continue;
      const auto numbers = std::ranges::count_if(cells, is_number);
      const bool is_like_a_row =
          numbers > 1 && (is_number(cells[0]) || cells.size() == table_.width);
      if (is_like_a_row || (table_.header != nullptr && numbers > 0)) break;
      title = line;
    }
    dialect_.first_line = line->number;
    if (table_.header != nullptr && table_.header + 1 != line &&
        !lone_count(cells_of(table_.header[1]))) {
      dialect_.units = table_.header[1].text;
    }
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
    const std::vector<std::string> words =
        header_names(title != nullptr ? title->text : "", dialect_.separator);
    if (words.size() == table_.width && may_be_header(words)) {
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
    if (has_numbers(x + 3)) {
      check_for_point_numbers(file_, table_, x);
      check_for_cut_numbers(file_, table_, x);
    }
    if (const SampleLine* const first = table_.rows[0].line; first != lines_.data()) {
      check_for_header_in_comment(file_, table_, first[-1], x);
    }
    std::vector<std::string> names(table_.width);
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (is_unused(i)) continue;
      names[i] = i >= x && i < x + 3 ? column_name(i - x) : "column" + std::to_string(i);
    }
    return names;
  }

  [[nodiscard]] bool is_unused(std::size_t column) const {
    return table_.count_cells(column, [](std::string_view cell) { return !cell.empty(); }) == 0;
  }

  [[nodiscard]] bool is_text(std::size_t column) const {
    return 2 * table_.count_cells(column, is_number) <
           table_.rows.size() - table_.count_cells(column, is_missing);
  }

  /// Times in nanoseconds and 64-bit ids are beyond float64.
  [[nodiscard]] DType dtype_of_column(std::size_t column) const {
    const auto is_whole = [](std::string_view cell) { return parse_integer(cell).has_value(); };
    const auto is_long = [](std::string_view cell) {
      constexpr std::int64_t kExact = std::int64_t{1} << 53;
      const std::int64_t value = parse_integer(cell).value_or(0);
      return value > kExact || value < -kExact;
    };
    const bool needs_integers = !axis_named(dialect_.names[column]) &&
                                table_.count_cells(column, is_long) > 0 &&
                                table_.count_cells(column, is_whole) == table_.rows.size();
    return needs_integers ? DType::int64 : DType::float64;
  }

  void leave_out_text() {
    for (std::size_t i = 0; i < table_.width; ++i) {
      std::string& name = dialect_.names[i];
      if (!name.empty() && !axis_named(name) && is_text(i))
        dialect_.words[i] = std::exchange(name, "");
    }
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
