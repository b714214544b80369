#pragma once

#include <optional>

#include "arguments.h"
#include "voxlace/io.h"

namespace voxlace::python {

/// "point", "comma" or None.
[[nodiscard]] inline std::optional<char> to_decimal_mark(nb::handle decimal) {
  if (decimal.is_none()) return {};
  return to_choice(decimal, "decimal", {"point", "comma"}) == 0 ? '.' : ',';
}

[[nodiscard]] inline io::ReadOptions to_read_options(nb::handle columns,
                                                     std::vector<std::string> fields,
                                                     nb::handle decimal) {
  io::ReadOptions options{.fields = std::move(fields), .decimal = to_decimal_mark(decimal)};
  if (!columns.is_none()) options.columns = to_integer<int>(columns, "columns");
  return options;
}

}  // namespace voxlace::python
