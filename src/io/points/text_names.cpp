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

/// A name that columns of numbers often have, or one as short as "a", "V1" or "tx".
bool is_column_name(const std::string& word) {
  constexpr std::string_view kNames[] = {
      "id",  "index",    "time",      "intensity", "lat",   "lon",     "long",  "lng",
      "alt", "latitude", "longitude", "depth",     "range", "azimuth", "theta", "phi",
      "red", "green",    "blue",      "row",       "col",   "up",      "down"};
  const std::string letters = letters_of(word);
  const std::string stem = letters.substr(0, letters.find_first_of("0123456789"));
  const auto has_it = [&](const auto& names) { return std::ranges::count(names, stem) > 0; };
  const bool is_short = stem.size() == 1 || (stem.size() == 2 && kAxes.find(stem[1]) < 3);
  return is_short || has_it(kNames) || std::ranges::any_of(kSpellings, has_it);
}

/// It starts with a capital, and goes on with a word that has none.
bool is_sentence(std::span<const std::string> words) {
  const auto is_lower = [](const std::string& word) { return word == lowered(word); };
  return !is_lower(words[0]) && std::ranges::any_of(words.subspan(1), is_lower);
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

bool may_be_header(std::span<const std::string> words) {
  if (3 * std::ranges::count_if(words, is_column_name) >= 2 * std::ssize(words)) return true;
  // Only among more than three columns could a header that is overlooked shift the coordinates.
  return words.size() > 3 && !is_sentence(words);
}

std::vector<std::string> pts_names(std::size_t width) {
  if (width == 3) return {"x", "y", "z"};
  if (width == 4) return {"x", "y", "z", "intensity"};
  if (width == 6) return {"x", "y", "z", "red", "green", "blue"};
  if (width == 7) return {"x", "y", "z", "intensity", "red", "green", "blue"};
  return {};
}

}  // namespace voxlace::io
