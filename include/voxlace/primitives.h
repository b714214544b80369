#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "voxlace/relation.h"
#include "voxlace/rows.h"

// The table of primitives: functions of a topology, arrays and static options. Python's functions,
// XLA's calls and a model file's nodes are all made from it. The entries are in src/primitives.

namespace voxlace::primitives {

/// Under XLA a set comes without its index, so a primitive cannot search it.
using Topology = std::variant<std::monostate, KernelRelation, CoordinateSet, RowMap>;
enum class TopologyKind : std::uint8_t { none, relation, set, row_map };

struct Operand {
  std::string name;
  bool is_optional = false;
  /// If not, only derivative rules read it, and it is not among the `Arguments`.
  bool is_read = true;
};

/// A flag, a choice and an element type are integers.
using OptionValue = std::variant<std::monostate, std::int64_t, double>;
enum class OptionType : std::uint8_t { flag, integer, real, choice, dtype };

struct Option {
  std::string_view name;
  OptionType type = OptionType::integer;
  bool is_optional = false;
  /// For a node that lacks the attribute.
  OptionValue fallback{};
  std::vector<std::string_view> choices{};
};

using OptionValues = SmallVector<OptionValue, 16>;

struct Arguments {
  Topology topology;
  std::vector<Array> operands;
  OptionValues options;
};

/// What a model file must know of a primitive that has a topology and one result.
struct NodeForm {
  /// Its footprint for tiling. A local result's row reads the first operand at its own edges or its
  /// own cell alone, and the others at its own row if they have one. Any other cannot run in tiles.
  bool is_local = false;
  /// Whether the result has as many channels as the first operand. If not, only a run will tell.
  bool keeps_channels = true;
  /// Whether the result has a row for each batch item of a set, and not for each cell.
  bool is_per_item = false;
};

struct Primitive {
  std::string name;
  TopologyKind topology = TopologyKind::none;
  /// The first decides where a call runs.
  std::vector<Operand> operands{};
  std::vector<Option> options{};
  int results = 1;
  /// Nothing if it is no node.
  std::optional<NodeForm> node{};
  std::function<std::vector<Array>(const Context&, const Arguments&)> run{};
};

[[nodiscard]] std::span<const Primitive> table();
/// Throws if the table has none of that name.
[[nodiscard]] const Primitive& named(std::string_view name);

}  // namespace voxlace::primitives
