#pragma once

#include "io/cells.h"
#include "io/input.h"

namespace voxlace::io {

struct SampleLine {
  std::int64_t number;
  std::string text;
};

/// The first lines of a text file that are not blank.
[[nodiscard]] std::vector<SampleLine> sample_lines(const File& file);

/// With either decimal mark.
[[nodiscard]] bool is_number(std::string_view cell);

/// The sample as a table with one separator. It refers to the lines.
struct TextTable {
  struct Row {
    const SampleLine* line;
    std::vector<std::string_view> cells;
  };

  char separator = kBlanks;
  /// The rows of the commonest width among those with three numbers or more.
  std::vector<Row> rows{};
  /// Cells in such a row, less any at the end that are always empty and have no name.
  std::size_t width = 0;
  /// The line that names x, y and z, if one comes before the rows, and its names.
  const SampleLine* header = nullptr;
  std::vector<std::string> names{};

  template <class Test>
  [[nodiscard]] std::size_t count_cells(std::size_t column, const Test& test) const {
    return std::ranges::count_if(rows, [&](const Row& row) { return test(row.cells[column]); });
  }
};

/// The table of the separator that explains the sample best.
[[nodiscard]] TextTable best_table(std::span<const SampleLine> lines);

}  // namespace voxlace::io
