#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "bindings.h"
#include "voxlace/array.h"
#include "voxlace/axes.h"
#include "voxlace/spellings.h"

// Python values to C++ and back. nanobind's own conversions cannot say which argument was wrong.

namespace voxlace::python {

/// repr(value), cut to fit in a one-line message.
[[nodiscard]] std::string shown(nb::handle value);

[[nodiscard]] std::int64_t to_int64(nb::handle value, std::string_view name);

template <class T>
[[nodiscard]] T to_integer(nb::handle value, std::string_view name) {
  const std::int64_t wide = to_int64(value, name);
  if (!std::in_range<T>(wide)) fail<ValueError>(name, wide, " does not fit in ", dtype_of<T>());
  return static_cast<T>(wide);
}

[[nodiscard]] std::optional<std::int64_t> to_optional_int64(nb::handle value,
                                                            std::string_view name);

[[nodiscard]] double to_real(nb::handle value, std::string_view name);

/// The items of a tuple, list, array or other sequence but text; nothing for any other value.
[[nodiscard]] std::optional<nb::tuple> items_of(nb::handle value);

/// A number, or a sequence with one for each axis.
[[nodiscard]] Axes to_axes(nb::handle value, std::string_view name);
[[nodiscard]] PerAxis<double> to_real_axes(nb::handle value, std::string_view name);

/// The position of a string among `choices`.
[[nodiscard]] int to_choice(nb::handle value, std::string_view name, Spellings choices);

/// Any element type, by its name.
[[nodiscard]] DType to_dtype(nb::handle value, std::string_view name);
/// "float16", "bfloat16", "float32" or "float64".
[[nodiscard]] DType to_float_dtype(nb::handle value, std::string_view name);

[[nodiscard]] Shape to_shape(nb::handle sizes);

using IntTuple = nb::typed<nb::tuple, int, nb::ellipsis>;

template <class T, int Capacity>
[[nodiscard]] IntTuple to_tuple(const SmallVector<T, Capacity>& values) {
  auto tuple = nb::steal<IntTuple>(PyTuple_New(values.size()));
  for (int i = 0; i < values.size(); ++i) {
    PyTuple_SetItem(tuple.ptr(), i, nb::int_(values[i]).release().ptr());
  }
  return tuple;
}

}  // namespace voxlace::python
