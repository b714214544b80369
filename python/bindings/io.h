#pragma once

#include <optional>

#include "arguments.h"

namespace voxlace::python {

/// "point", "comma" or None.
[[nodiscard]] inline std::optional<char> to_decimal_mark(nb::handle decimal) {
  if (decimal.is_none()) return {};
  return to_choice(decimal, "decimal", {"point", "comma"}) == 0 ? '.' : ',';
}

}  // namespace voxlace::python
