#include <algorithm>

#include "linear/vector.h"

namespace voxlace::linear {
namespace {

using Maps = std::vector<LinearMap>;

template <class T>
void append(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

void require_same(std::string_view where, std::string_view what, const Types& first,
                  const Types& second) {
  if (first != second)
    fail<TypeError>(where, what, " must agree, but are ", first, " and ", second);
}

/// Makes `count` copies of a list. Its transpose adds them up.
LinearMap repeat(const Types& types, std::size_t count) {
  Types copies;
  for (std::size_t i = 0; i < count; ++i) append(copies, types);
  const auto spread = [count](const Context&, const Arrays& x) {
    Arrays all;
    for (std::size_t i = 0; i < count; ++i) append(all, x);
    return all;
  };
  const auto add_up = [width = std::ssize(types)](const Context& ctx, const Arrays& all) {
    Vector sum(ctx, {all.begin(), all.begin() + width});
    for (auto term = all.begin() + width; term != all.end(); term += width)
      sum = sum.plus(1, Vector(ctx, {term, term + width}));
    return sum.parts();
  };
  return {"repeat", types, copies, spread, add_up};
}

}  // namespace

LinearMap identity(const Types& types) {
  const auto same = [](const Context&, const Arrays& x) { return x; };
  return {"identity", types, types, same, same};
}

LinearMap operator*(const LinearMap& outer, const LinearMap& inner) {
  require_same("compose", "the outer map's input and the inner map's output", outer.in_types(),
               inner.out_types());
  return {"composition", inner.in_types(), outer.out_types(),
          [=](const Context& ctx, const Arrays& x) { return outer(ctx, inner(ctx, x)); },
          [=] { return inner.T() * outer.T(); }};
}

LinearMap operator+(const LinearMap& first, const LinearMap& second) {
  require_same("add", "the maps' inputs", first.in_types(), second.in_types());
  require_same("add", "the maps' outputs", first.out_types(), second.out_types());
  return repeat(first.out_types(), 2).T() * stack({first, second});
}

LinearMap operator-(const LinearMap& first, const LinearMap& second) {
  return first + -1.0 * second;
}

LinearMap operator*(std::complex<double> factor, const LinearMap& map) {
  const Types& types = map.out_types();
  if (factor.imag() != 0 && !std::ranges::all_of(types, is_complex, &Spec::dtype))
    fail<TypeError>("scale", "a complex factor needs complex outputs, not ", types);
  const auto scale = [factor](const Context& ctx, const Arrays& x) {
    return Vector(ctx, x).times(factor).parts();
  };
  return LinearMap("scale", types, types, scale, scale) * map;
}

LinearMap stack(const Maps& maps) {
  if (maps.empty()) fail<ValueError>("stack", "needs at least one map");
  for (const LinearMap& map : maps)
    require_same("stack", "the maps' inputs", maps[0].in_types(), map.in_types());
  return block_diagonal(maps) * repeat(maps[0].in_types(), maps.size());
}

LinearMap block_diagonal(const Maps& maps) {
  if (maps.empty()) fail<ValueError>("block_diagonal", "needs at least one map");
  Types in_types;
  Types out_types;
  for (const LinearMap& map : maps) {
    append(in_types, map.in_types());
    append(out_types, map.out_types());
  }
  const auto apply = [maps](const Context& ctx, const Arrays& x) {
    Arrays outputs;
    auto next = x.begin();
    for (const LinearMap& map : maps) {
      const Arrays own(next, next + std::ssize(map.in_types()));
      next += std::ssize(own);
      append(outputs, map(ctx, own));
    }
    return outputs;
  };
  const auto transposed = [maps] {
    Maps parts = maps;
    for (LinearMap& part : parts) part = part.T();
    return block_diagonal(parts);
  };
  return {"block_diagonal", in_types, out_types, apply, transposed};
}

}  // namespace voxlace::linear
