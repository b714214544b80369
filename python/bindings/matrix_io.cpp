#include "voxlace/matrix_io.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "arrays.h"
#include "io.h"

namespace voxlace::python {
namespace {

using Sizes = std::tuple<std::int64_t, std::int64_t>;

/// The rows, columns, values and shape.
std::tuple<nb::any, nb::any, nb::any, Sizes> read_matrix(const Place& place,
                                                         const std::filesystem::path& path,
                                                         nb::handle decimal) {
  const io::ReadOptions options{.decimal = to_decimal_mark(decimal)};
  const COO matrix =
      place.run([&](const Context& /*ctx*/) { return io::read_matrix(path, options); });
  return {place.to_python(matrix.rows()),
          place.to_python(matrix.cols()),
          place.to_python(matrix.values()),
          {matrix.shape()[0], matrix.shape()[1]}};
}

void write_matrix(const std::filesystem::path& path, nb::handle rows, nb::handle cols,
                  nb::handle values, const Sizes& shape, nb::handle active_nnz,
                  const std::string& format, const std::string& field,
                  const std::string& symmetry) {
  const auto [place, value_array] = to_operand(values, "values");
  const Array row_array = to_array(rows, "rows");
  const Array col_array = to_array(cols, "cols");
  const Array active = to_optional_array(active_nnz, "active_nnz");
  place.run([&](const Context& ctx) {
    const Context host;
    const COO matrix(host, to_host(ctx, row_array), to_host(ctx, col_array),
                     to_host(ctx, value_array), {std::get<0>(shape), std::get<1>(shape)},
                     active.defined() ? to_host(ctx, active) : active);
    io::write_matrix(path, matrix, {format, field, symmetry});
  });
}

void bind(nb::module_& module) {
  module.def("read_matrix", read_matrix, "place"_a, "path"_a, "decimal"_a.none());
  module.def("write_matrix", write_matrix, "path"_a, "rows"_a, "cols"_a, "values"_a, "shape"_a,
             "active_nnz"_a.none(), "format"_a, "field"_a, "symmetry"_a);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
