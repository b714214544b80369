#pragma once

#include <complex>
#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "voxlace/context.h"

namespace voxlace::linear {

/// An array without its values.
struct Spec {
  Shape shape;
  DType dtype = DType::float32;

  friend bool operator==(const Spec&, const Spec&) = default;
};

using Arrays = std::vector<Array>;
using Types = std::vector<Spec>;

[[nodiscard]] Types types_of(const Arrays& arrays);
/// Prints as "[float32(3,), float64(2, 2)]".
std::ostream& operator<<(std::ostream& out, const Types& types);

/// A linear function between lists of float or complex arrays, which knows its transpose.
/// Immutable; copies share everything. It keeps the arrays that it was made from, and no copy.
class LinearMap {
 public:
  /// Must not write to its argument.
  using Apply = std::function<Arrays(const Context&, const Arrays&)>;

  /// `name` is for messages. `transposed` runs only when `T` does.
  LinearMap(std::string name, Types in_types, Types out_types, Apply apply,
            std::function<LinearMap()> transposed);
  /// From a function and its transpose.
  LinearMap(const std::string& name, const Types& in_types, const Types& out_types,
            const Apply& apply, const Apply& apply_transposed);

  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] const Types& in_types() const;
  [[nodiscard]] const Types& out_types() const;

  /// An array that is not defined stands for zeros. Other types, in or out, are a TypeError.
  [[nodiscard]] Arrays operator()(const Context& ctx, const Arrays& x) const;
  /// For a map from one array to one.
  [[nodiscard]] Array apply(const Context& ctx, const Array& x) const;

  /// Does not conjugate.
  [[nodiscard]] LinearMap T() const;

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

[[nodiscard]] LinearMap identity(const Types& types);

/// `outer` after `inner`.
[[nodiscard]] LinearMap operator*(const LinearMap& outer, const LinearMap& inner);
[[nodiscard]] LinearMap operator+(const LinearMap& first, const LinearMap& second);
[[nodiscard]] LinearMap operator-(const LinearMap& first, const LinearMap& second);
/// Only a map to complex arrays takes a factor that is not real.
[[nodiscard]] LinearMap operator*(std::complex<double> factor, const LinearMap& map);

/// Gives each map the same input, and joins their lists of outputs.
[[nodiscard]] LinearMap stack(const std::vector<LinearMap>& maps);
/// Gives each map its own part of the input, and joins their lists of outputs.
[[nodiscard]] LinearMap block_diagonal(const std::vector<LinearMap>& maps);

}  // namespace voxlace::linear
