#include "io/points/text_sample.h"

#include <map>
#include <tuple>

#include "io/lines.h"
#include "io/points/records.h"
#include "io/points/text_names.h"

namespace voxlace::io {
namespace {

/// In order of preference: a comma can also be a decimal mark, and blanks can follow any of them.
constexpr char kSeparators[] = {'\t', ';', '|', kCommaAndBlank, ',', kBlanks};

std::size_t filled_width(const TextTable::Row& row) {
  std::size_t width = row.cells.size();
  while (width > 0 && row.cells[width - 1].empty()) --width;
  return width;
}

std::vector<TextTable::Row> commonest_rows(std::span<const SampleLine> lines, char separator) {
  std::map<std::size_t, std::vector<TextTable::Row>> by_width;
  std::size_t best = 0;
  for (const SampleLine& line : lines) {
    TextTable::Row row{&line, {}};
    split_cells(line.text, separator, row.cells);
    if (is_comment(line.text) || std::ranges::count_if(row.cells, is_number) < 3) continue;
    const std::size_t width = row.cells.size();
    by_width[width].push_back(std::move(row));
    if (by_width[width].size() > by_width[best].size()) best = width;
  }
  return std::move(by_width[best]);
}

/// A later line is preferred to an earlier one, unless only the earlier has the rows' width. A
/// header may have another separator than the rows.
void find_header(TextTable& table, std::span<const SampleLine> lines) {
  const std::size_t cells = table.rows.empty() ? kMaxFields : table.rows[0].cells.size();
  bool has_fit = false;
  for (const SampleLine& line : lines) {
    const bool may_have_names = std::ranges::any_of(line.text, [](char c) { return c >= 'A'; });
    for (const char separator : kSeparators) {
      if (!may_have_names) break;
      const auto names = with_axes(header_names(line.text, separator));
      if (!names) continue;
      const bool fits = names->size() >= table.width && names->size() <= cells;
      if (!fits && (has_fit || is_comment(line.text))) continue;
      std::tie(table.header, table.names, has_fit) = std::tuple(&line, *names, fits);
      if (fits) break;
    }
    if (!table.rows.empty() && &line == table.rows[0].line) break;
  }
  if (has_fit) table.width = table.names.size();
}

TextTable table_of(std::span<const SampleLine> lines, char separator) {
  TextTable table{separator, commonest_rows(lines, separator)};
  for (const TextTable::Row& row : table.rows)
    table.width = std::max(table.width, filled_width(row));
  find_header(table, lines);
  if (!table.rows.empty() && table.rows[0].line == table.header)
    table.rows.erase(table.rows.begin());
  return table;
}

bool has_comma_in_number(const TextTable::Row& row) {
  return std::ranges::any_of(row.cells, [](std::string_view cell) {
    return cell.find(',') != std::string_view::npos && is_number(cell);
  });
}

auto merit_of(const TextTable& table) {
  const auto is_all_numbers = [&](const TextTable::Row& row) {
    return std::ranges::all_of(std::span(row.cells).first(table.width), is_number);
  };
  // Cut at its commas, "1,500 200,250 300,125" is numbers too, with thousands in groups.
  const auto is_cut_in_numbers = [&](const TextTable::Row& row) {
    const auto has_blank = [](std::string_view cell) {
      return std::ranges::any_of(cell, is_blank);
    };
    return table.separator == ',' && is_all_numbers(row) &&
           std::ranges::any_of(row.cells, has_blank);
  };
  return std::tuple(table.rows.size(), table.names.size() == table.width,
                    std::ranges::count_if(table.rows, is_all_numbers),
                    std::ranges::none_of(table.rows, is_cut_in_numbers));
}

}  // namespace

std::vector<SampleLine> sample_lines(const File& file) {
  // Comments do not count, so that any number of them may come first.
  constexpr std::size_t kLines = 256;
  std::vector<SampleLine> sample;
  std::size_t bytes = 0;
  LineReader lines{Input(file)};
  while (sample.size() < kLines && bytes < kMaxLineBytes && lines.next_in_header()) {
    if (lines.line().find('\0') != std::string_view::npos)
      lines.refuse(" is not text: it holds a zero byte");
    const bool follows_comment = sample.size() > kLines / 4 && is_comment(sample.back().text);
    if (follows_comment && is_comment(lines.line())) {
      bytes -= sample.back().text.size();
      sample.pop_back();
    }
    sample.push_back({lines.number(), std::string(lines.line())});
    bytes += lines.line().size();
  }
  return sample;
}

bool is_number(std::string_view cell) {
  return parse_number(cell, {'.', true}) || parse_number(cell, {',', true});
}

TextTable best_table(std::span<const SampleLine> lines) {
  TextTable best = table_of(lines, kSeparators[0]);
  for (const char separator : std::span(kSeparators).subspan(1)) {
    TextTable table = table_of(lines, separator);
    if (separator == kCommaAndBlank && std::ranges::none_of(table.rows, has_comma_in_number))
      continue;
    if (merit_of(table) > merit_of(best)) best = std::move(table);
  }
  return best;
}

}  // namespace voxlace::io
