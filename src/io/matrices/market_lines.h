#pragma once

#include <string_view>
#include <vector>

#include "io/matrices/market.h"

namespace voxlace::io {

/// Whole lines of a Matrix Market file's entries, for one thread to parse. It takes only the plain
/// lines that programs write, and leaves every other, and so every error, to the general reader.
struct MarketLines {
  std::string_view text;
  /// One for each line, counted from zero. Those of an array have only their values.
  std::vector<Triplet> entries;
  bool is_plain = false;

  void parse(const MarketKind& kind, const Shape& shape);
};

}  // namespace voxlace::io
