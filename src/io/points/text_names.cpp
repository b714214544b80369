#include "io/points/text_names.h"

#include <algorithm>
#include <array>

#include "io/cells.h"
#include "io/text.h"

namespace voxlace::io {
namespace {

using Spelling = std::array<std::string_view, 3>;

constexpr std::string_view kAxes = "xyz";

/// In order of preference. A name's letters and digits are compared, in lower case.
constexpr Spelling kSpellings[] = {
    {"x", "y", "z"},
    {"easting", "northing", "elevation"},
    {"east", "north", "height"},
    {"e", "n", "elev"},
    {"posx", "posy", "posz"},
    {"positionx", "positiony", "positionz"},
    {"pointx", "pointy", "pointz"},
    {"xcoord", "ycoord", "zcoord"},
    {"xcoordinate", "ycoordinate", "zcoordinate"},
    {"coordx", "coordy", "coordz"},
    {"xm", "ym", "zm"},
    {"points0", "points1", "points2"},
    {"easting", "northing", "altitude"},
    {"easting", "northing", "h"},
};

bool is_unit(std::string_view word) { return word.starts_with('(') || word.starts_with('['); }

std::string letters_of(std::string_view name) {
  std::string letters = lowered(name.substr(0, name.find_first_of("([")));
  std::erase_if(letters, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); });
  return letters;
}

}  // namespace

bool is_comment(std::string_view line) {
  line = trimmed(line);
  constexpr std::string_view kSpreadsheetErrors[] = {"#N/A",  "#DIV/0!", "#NAME?", "#NULL!",
                                                     "#NUM!", "#REF!",   "#VALUE!"};
  const auto opens = [&](std::string_view error) { return line.starts_with(error); };
  return (line.starts_with('#') && std::ranges::none_of(kSpreadsheetErrors, opens)) ||
         line.starts_with("//") || line.starts_with('%');
}

std::vector<std::string> header_names(std::string_view line, char separator) {
  // "#,x,y,z" names its first column.
  if (is_comment(line)) line.remove_prefix(std::min(line.size(), line.find_first_not_of(" #/%")));
  std::vector<std::string_view> cells;
  split_cells(line, separator, cells);
  if (separator == kBlanks) std::erase_if(cells, is_unit);
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return {cells.begin(), cells.end()};
}

std::optional<std::vector<std::string>> with_axes(std::vector<std::string> names) {
  std::vector<std::string> letters(names.size());
  std::ranges::transform(names, letters.begin(), letters_of);
  for (std::size_t axis = 0; axis < kAxes.size(); ++axis) {
    auto found = letters.end();
    for (const Spelling& spelling : kSpellings) {
      if (found == letters.end()) found = std::ranges::find(letters, spelling[axis]);
    }
    if (found == letters.end()) return {};
    names[found - letters.begin()] = kAxes[axis];
  }
  return names;
}

std::vector<std::string> pts_names(std::size_t width) {
  if (width == 3) return {"x", "y", "z"};
  if (width == 4) return {"x", "y", "z", "intensity"};
  if (width == 6) return {"x", "y", "z", "red", "green", "blue"};
  if (width == 7) return {"x", "y", "z", "intensity", "red", "green", "blue"};
  return {};
}

}  // namespace voxlace::io
