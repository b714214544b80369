#pragma once

#include <array>
#include <initializer_list>
#include <span>
#include <string_view>

// How Python, XLA's calls and model files spell the values of an enumeration, in its order.

namespace voxlace {

/// A parameter that takes a list in braces too. It keeps nothing alive.
struct Spellings : std::span<const std::string_view> {
  using span::span;
  Spellings(std::initializer_list<std::string_view> names) : span(names.begin(), names.size()) {}
};

inline constexpr auto kBinaryOps =
    std::to_array<std::string_view>({"add", "sub", "mul", "maximum", "minimum"});
inline constexpr auto kInterpolations =
    std::to_array<std::string_view>({"containing", "nearest", "linear"});
inline constexpr auto kJoins = std::to_array<std::string_view>({"inner", "left", "right", "outer"});
inline constexpr auto kPoolModes = std::to_array<std::string_view>({"sum", "avg", "max"});
inline constexpr auto kReductions =
    std::to_array<std::string_view>({"sum", "mean", "max", "first"});
inline constexpr auto kSupports = std::to_array<std::string_view>({"parents", "reached"});

}  // namespace voxlace
