// Well-known text is a tree of KEYWORD["name", value, CHILD[...], ...].

#include "io/points/wkt.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "io/text.h"

namespace voxlace::io {
namespace {

using Kind = CoordinateSystem::Kind;

/// Real systems nest about 7 deep.
constexpr int kMaxDepth = 32;
/// Likewise, they take a few kilobytes.
constexpr std::size_t kMaxBytes = std::size_t{1} << 18;

/// All in lower case.
struct Node {
  std::string keyword;
  std::vector<std::string> values{};
  std::vector<Node> children{};

  [[nodiscard]] bool is(std::initializer_list<std::string_view> keywords) const {
    return std::ranges::count(keywords, keyword) > 0;
  }
  [[nodiscard]] std::string_view value(std::size_t index) const {
    return index < values.size() ? values[index] : std::string_view();
  }
};

/// Takes the contents of `node` from `text`, and its closing bracket.
void read_contents(std::string_view& text, Node& node, int depth) {
  while (!(text = trimmed(text)).empty()) {
    // A doubled quote stands for one, so counting quotes tells where a name ends.
    bool is_quoted = false;
    const auto* const end = std::ranges::find_if(text, [&](char c) {
      if (c == '"') is_quoted = !is_quoted;
      return !is_quoted && std::string_view(",[]()").find(c) != std::string_view::npos;
    });
    if (end == text.end()) break;
    const std::string word = lowered(trimmed({text.begin(), end}));
    const char mark = *end;
    text = {end + 1, text.end()};
    if (mark == '[' || mark == '(') {
      if (depth == kMaxDepth) break;
      read_contents(text, node.children.emplace_back(Node{word}), depth + 1);
      continue;
    }
    if (!word.empty()) node.values.push_back(word);
    if (mark != ',') return;
  }
  text = {};
}

/// The first such node, parents before children. A bound system's target is not the file's.
const Node* find(const Node& node, std::initializer_list<std::string_view> keywords) {
  if (node.is(keywords)) return &node;
  if (node.is({"targetcrs", "abridgedtransformation"})) return nullptr;
  for (const Node& child : node.children) {
    if (const Node* const found = find(child, keywords)) return found;
  }
  return nullptr;
}

std::optional<double> own_unit(const Node& node) {
  for (const Node& unit : node.children) {
    if (!unit.is({"unit", "lengthunit"})) continue;
    const double metres = parse_real(unit.value(1)).value_or(0);
    const bool is_size = std::isnormal(metres) && metres > 0;
    // Some writers give every unit the size 1.
    if (names_feet(unit.value(0)) && (!is_size || metres == 1)) return kFoot;
    if (is_size) return metres;
  }
  return {};
}

/// Version 2 may give each axis a unit.
std::optional<double> axis_unit(const Node& system, bool vertical) {
  for (const Node& axis : system.children) {
    if (axis.is({"axis"}) && (axis.value(1) == "up") == vertical) return own_unit(axis);
  }
  return {};
}

std::optional<double> unit_of(const Node& system, bool vertical) {
  const std::optional<double> unit = axis_unit(system, vertical);
  return unit ? unit : own_unit(system);
}

}  // namespace

bool names_feet(std::string_view name) {
  std::string words = ' ' + lowered(name) + ' ';
  std::ranges::replace_if(words, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  return std::ranges::any_of(
      std::initializer_list<const char*>{" ft ", " ftus ", " usft ", " foot ", " feet "},
      [&](const char* word) { return words.find(word) != std::string::npos; });
}

CoordinateSystem parse_wkt(std::string_view text) {
  text = text.substr(0, std::min(text.find('\0'), kMaxBytes));
  Node root;
  read_contents(text, root, 0);

  CoordinateSystem system;
  if (const Node* const planar = find(
          root, {"projcs", "local_cs", "projcrs", "projectedcrs", "engcrs", "engineeringcrs"})) {
    system.horizontal = unit_of(*planar, false);
    system.vertical = axis_unit(*planar, true);
    if (!system.horizontal && names_feet(planar->value(0))) system.horizontal = kFoot;
  } else if (const Node* const global = find(root, {"geogcs", "geoccs", "geogcrs", "geographiccrs",
                                                    "geodcrs", "geodeticcrs"})) {
    const Node* const axes = find(*global, {"cs"});
    const bool is_cartesian = global->is({"geoccs"}) || (axes && axes->value(0) == "cartesian");
    system.kind = is_cartesian ? Kind::geocentric : Kind::geographic;
  }
  if (const Node* const heights = find(root, {"vert_cs", "vertcs", "vertcrs", "verticalcrs"})) {
    system.vertical = unit_of(*heights, true);
  }
  return system;
}

}  // namespace voxlace::io
