#pragma once

#include "io/cells.h"
#include "io/input.h"

namespace voxlace::io {

/// How a text file of points is laid out. Its name says nothing of that, so its first lines must.
struct TextDialect {
  char separator = kBlanks;
  NumberStyle numbers{};
  /// Of each column; empty for one that is left out.
  std::vector<std::string> names{};
  /// Of each column: float64, or int64 for whole numbers that have too many digits for that.
  std::vector<DType> dtypes{};
  /// Lines before this one are titles, comments and the header.
  std::int64_t first_line = 1;
  /// The header's line, which files that were joined repeat.
  std::string header{};
  /// The line of units below it, which they repeat with it.
  std::string units{};
  /// The names of the columns that hold words, by their places. They are left out.
  std::map<std::size_t, std::string> words{};
};

/// Throws if the file is ambiguous and `options` do not settle it.
[[nodiscard]] TextDialect find_dialect(const File& file, const ReadOptions& options);

/// The count that opens a scan in a PTS file, if that is what the cells are.
[[nodiscard]] std::optional<std::int64_t> lone_count(std::span<const std::string_view> cells);

}  // namespace voxlace::io
