#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "voxlace/context.h"

// Operators by name, on plain arrays whose shapes are known before the call: what a compiler such
// as XLA needs. Sets, relations and row maps are arrays here too.

namespace voxlace {

struct NamedCall {
  std::string_view name;
  /// Separated by spaces: numbers, words, lists as "[ 1 2 3 ]", "-" for one that is left out, and
  /// "@" for the next operand. The files of src/xla say what each call takes.
  std::string_view arguments;
  /// Packed.
  std::span<const Array> operands;
};

/// Writes to the packed `results`. No call waits for the device, unless it is to report a fault.
void run_call(const Context& ctx, const NamedCall& call, std::span<const Array> results);

/// Throws what `run_call` would say of the arguments, from the operands' shapes and types alone.
void rehearse_call(const NamedCall& call);

/// The int32 words in each of a relation's three arrays of edges, enough for any of this machine's
/// devices. The arguments are the relation.
[[nodiscard]] std::array<std::int64_t, 3> edge_part_sizes(const NamedCall& call);

}  // namespace voxlace
