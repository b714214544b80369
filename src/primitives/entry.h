#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "voxlace/primitives.h"
#include "voxlace/spellings.h"

// Makes an entry of the table from a C++ function, whose parameters' types say which is the
// topology, which are operands and which are options:
//
//   entry("reduce", reduce, {"row_map", "feats", {"reduction", kReductions, Reduction::sum}})

namespace voxlace::primitives {

/// What an entry says of a parameter beyond its type.
struct Parameter : Option {
  Parameter(const char* spelled) : Option{spelled} {}
  /// An array that may be left out.
  Parameter(const char* spelled, std::nullopt_t /*none*/)
      : Option{.name = spelled, .is_optional = true} {}
  Parameter(const char* spelled, std::integral auto usual)
      : Option{.name = spelled, .fallback = std::int64_t{usual}} {}
  Parameter(const char* spelled, double usual) : Option{.name = spelled, .fallback = usual} {}
  template <class Enum>
  Parameter(const char* spelled, Spellings spellings, Enum usual)
      : Option{.name = spelled,
               .fallback = static_cast<std::int64_t>(usual),
               .choices = {spellings.begin(), spellings.end()}} {}
};

/// The arguments that are still to be read.
struct Cursor {
  const Topology& topology;
  const Array* operand;
  const OptionValue* option;
};

/// How a parameter of type `T` is declared and read. Unless it is specialised, `T` is an option.
template <class T>
struct Passing {
  static_assert(std::is_arithmetic_v<T> || std::is_enum_v<T>, "a primitive cannot take this type");

  static void declare(Primitive& primitive, Option option) {
    option.type = std::same_as<T, bool>    ? OptionType::flag
                  : std::integral<T>       ? OptionType::integer
                  : std::floating_point<T> ? OptionType::real
                  : std::same_as<T, DType> ? OptionType::dtype
                                           : OptionType::choice;
    primitive.options.push_back(std::move(option));
  }
  static T read(Cursor& next) {
    const OptionValue& value = *next.option++;
    if constexpr (std::floating_point<T>) {
      if (const auto* const real = std::get_if<double>(&value)) return *real;
    }
    return static_cast<T>(std::get<std::int64_t>(value));
  }
};

template <class T>
struct Passing<std::optional<T>> {
  static void declare(Primitive& primitive, Option option) {
    option.is_optional = true;
    Passing<T>::declare(primitive, std::move(option));
  }
  static std::optional<T> read(Cursor& next) {
    if (!std::holds_alternative<std::monostate>(*next.option)) return Passing<T>::read(next);
    ++next.option;
    return std::nullopt;
  }
};

template <>
struct Passing<Array> {
  static void declare(Primitive& primitive, const Option& operand) {
    primitive.operands.push_back({std::string(operand.name), operand.is_optional});
  }
  static const Array& read(Cursor& next) { return *next.operand++; }
};

template <class T, TopologyKind Kind>
struct PassingTopology {
  static void declare(Primitive& primitive, const Option& /*name*/) { primitive.topology = Kind; }
  static const T& read(const Cursor& next) { return std::get<T>(next.topology); }
};
template <>
struct Passing<KernelRelation> : PassingTopology<KernelRelation, TopologyKind::relation> {};
template <>
struct Passing<CoordinateSet> : PassingTopology<CoordinateSet, TopologyKind::set> {};
template <>
struct Passing<RowMap> : PassingTopology<RowMap, TopologyKind::row_map> {};

// What a function may return.
inline std::array<Array, 1> listed(Array result) { return {std::move(result)}; }
inline std::array<Array, 2> listed(ReducedRows rows) {
  return {std::move(rows.values), std::move(rows.winners)};
}
template <std::size_t Count>
std::array<Array, Count> listed(std::array<Array, Count> results) {
  return results;
}

template <class T>
using PassingOf = Passing<std::remove_cvref_t<T>>;

/// `parameters` are those after the context. Write a lambda as `+[](...)`, and leave out `node` for
/// a primitive that a model file has no use for.
template <class Result, class... Types, std::size_t Count>
Primitive entry(const char* name, Result (*function)(const Context&, Types...),
                const Parameter (&parameters)[Count], std::optional<NodeForm> node = {}) {
  static_assert(Count == sizeof...(Types), "each parameter needs a name");
  Primitive primitive{.name = name,
                      .results = std::tuple_size_v<decltype(listed(std::declval<Result>()))>,
                      .node = node};
  const Parameter* parameter = parameters;
  (PassingOf<Types>::declare(primitive, *parameter++), ...);
  primitive.run = [function](const Context& ctx, const Arguments& given) {
    Cursor next{given.topology, given.operands.data(), given.options.begin()};
    // Braces read them from left to right, which a call would not.
    const std::tuple<const Context&, decltype(PassingOf<Types>::read(next))...> values{
        ctx, PassingOf<Types>::read(next)...};
    auto results = listed(std::apply(function, values));
    return std::vector(std::move_iterator(results.begin()), std::move_iterator(results.end()));
  };
  return primitive;
}

// table.cpp joins these lists.
[[nodiscard]] std::vector<Primitive> feature_primitives();
[[nodiscard]] std::vector<Primitive> sparse_primitives();

}  // namespace voxlace::primitives
