#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "voxlace/context.h"

namespace voxlace::cpu {

/// Sorts items that hold a key of `key_bits` above a position of `position_bits`, and that come in
/// the order of their positions.
void sort_keyed(const Context& ctx, std::span<std::uint64_t> items, int key_bits,
                int position_bits);

/// One bit of a row of 32-bit words.
struct KeyBit {
  int word;
  int place;
  /// Whether a row sorts earlier if the bit is set, as it does for a sign.
  bool is_reversed = false;
};

/// int32: the rows of packed int32 `words` in the stable order of a key of any length, which is
/// made of `bits`, from the lowest. A word's bits must ascend, and include all those above its
/// lowest.
[[nodiscard]] Array order_by_bits(const Context& ctx, const Array& words, std::vector<KeyBit> bits);

}  // namespace voxlace::cpu
