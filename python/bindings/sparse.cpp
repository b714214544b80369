#include "arguments.h"
#include "arrays.h"
#include "voxlace/sparse_arrays.h"

// A pattern arrives as the tuple `Indices` or `Compressed` of voxlace._primitives.sparse_patterns.

namespace voxlace::python {
namespace {

using sparse::Compressed;
using sparse::Indices;

sparse::Format to_format(nb::handle name) {
  return static_cast<sparse::Format>(to_choice(name, "format", {"csr", "coo"}));
}

std::optional<DType> to_optional_dtype(nb::handle value, std::string_view name) {
  if (value.is_none()) return std::nullopt;
  return to_dtype(value, name);
}

Indices to_indices(const nb::tuple& given) {
  const sparse::Format format = to_format(given[4]);
  const bool is_csr = format == sparse::Format::csr;
  return {format,
          to_array(given[0], is_csr ? "indptr" : "rows"),
          to_array(given[1], is_csr ? "indices" : "cols"),
          {to_int64(given[5], "shape"), to_int64(given[6], "shape")},
          to_optional_array(given[2], "active_nnz"),
          to_optional_array(given[3], "faults")};
}

Compressed to_compressed(const nb::tuple& given) {
  return {to_array(given[0], "indptr"),
          to_array(given[1], "indices"),
          to_optional_array(given[2], "perm"),
          to_optional_array(given[3], "plan"),
          to_optional_array(given[4], "faults"),
          {to_int64(given[5], "shape"), to_int64(given[6], "shape")}};
}

using Arrays = nb::typed<nb::tuple, nb::any, nb::ellipsis>;

/// Those that are defined.
Arrays to_python(const Place& place, std::initializer_list<Array> arrays) {
  nb::list list;
  for (const Array& array : arrays) {
    if (array.defined()) list.append(place.to_python(array));
  }
  return nb::steal<Arrays>(PyList_AsTuple(list.ptr()));
}

/// `work(ctx, indices)` where the pattern's arrays are, and that place.
template <class Work>
auto on_indices(const nb::tuple& given, const Work& work) {
  const Indices indices = to_indices(given);
  const Place place = to_operand(given[0], "rows").place;
  return std::pair(place, place.run([&](const Context& ctx) { return work(ctx, indices); }));
}

void bind_patterns(nb::module_& module) {
  module.attr("FAULT_WORDS") = sparse::kFaultWords;
  module.def("sparse_find_faults", [](const nb::tuple& indices) {
    return on_indices(indices, sparse::find_faults).second;
  });
  module.def("sparse_check_faults", [](nb::handle faults) {
    const Operand given = to_operand(faults, "faults");
    return given.place.run(
        [&](const Context& ctx) { return sparse::check_faults(ctx, given.array); });
  });
  module.def("sparse_check_values", [](const nb::tuple& indices, nb::handle values) {
    sparse::check_values(to_indices(indices), to_array(values, "values"));
  });
  module.def("sparse_compress", [](const nb::tuple& given, bool transposed) {
    const auto [place, out] = on_indices(given, [&](const Context& ctx, const Indices& indices) {
      return sparse::compress(ctx, indices, transposed);
    });
    return to_python(place, {out.indptr, out.indices, out.perm});
  });
  module.def(
      "sparse_guard_indptr",
      [](nb::handle indptr, nb::handle faults, nb::handle dtype) {
        const Operand given = to_operand(indptr, "indptr");
        const Array found = to_optional_array(faults, "faults");
        const DType type = to_dtype(dtype, "dtype");
        return given.place.run([&](const Context& ctx) {
          return sparse::guard_indptr(ctx, given.array, found, type);
        });
      },
      "indptr"_a, "faults"_a.none(), "dtype"_a);
  module.def("sparse_plan", [](const nb::tuple& given) {
    Compressed pattern = to_compressed(given);
    const Place place = to_operand(given[0], "indptr").place;
    place.run([&](const Context& ctx) { pattern.plan = sparse::plan(ctx, pattern); });
    return pattern.plan.defined() ? place.to_python(pattern.plan) : nb::borrow<nb::any>(nb::none());
  });
  module.def("sparse_row_order", [](nb::handle indptr) {
    const Operand given = to_operand(indptr, "indptr");
    return given.place.run([&](const Context& ctx) { return sparse::row_order(ctx, given.array); });
  });
  module.def("sparse_expand_rows", [](const nb::tuple& csr) {
    const auto [place, coo] = on_indices(csr, sparse::expand_rows);
    return to_python(place, {coo.rows, coo.active_nnz});
  });
  module.def("sparse_merge_duplicates", [](const nb::tuple& given) {
    const auto [place, out] = on_indices(given, sparse::merge_duplicates);
    return to_python(place,
                     {out.indices.rows, out.indices.cols, out.indices.active_nnz, out.slots});
  });
  module.def(
      "sparse_find_nonzeros",
      [](nb::handle dense, nb::handle format, nb::handle nnz, nb::handle index_dtype) {
        const Operand given = to_operand(dense, "the matrix");
        const sparse::Format kind = to_format(format);
        const std::optional<std::int64_t> size = to_optional_int64(nnz, "nnz");
        const DType type = to_dtype(index_dtype, "index_dtype");
        const Indices out = given.place.run([&](const Context& ctx) {
          return sparse::find_nonzeros(ctx, given.array, kind, size, type);
        });
        return to_python(given.place, {out.rows, out.cols, out.active_nnz, out.faults});
      },
      "dense"_a, "format"_a, "nnz"_a.none(), "index_dtype"_a);
}

template <auto Product>
nb::any product(nb::handle left, nb::handle right, const nb::tuple& given, nb::handle dtype) {
  const Operand first = to_operand(left, "operand");
  const Array second = to_array(right, "operand");
  const Compressed pattern = to_compressed(given);
  const std::optional<DType> type = to_optional_dtype(dtype, "compute_dtype");
  return first.place.run(
      [&](const Context& ctx) { return Product(ctx, pattern, first.array, second, type); });
}

template <auto Function>
nb::any on_pattern(nb::handle operand, const nb::tuple& given) {
  const Operand only = to_operand(operand, "values");
  const Compressed pattern = to_compressed(given);
  return only.place.run([&](const Context& ctx) { return Function(ctx, pattern, only.array); });
}

void bind_values(nb::module_& module) {
  module.def("sparse_multiply", product<sparse::multiply>, "values"_a, "x"_a, "pattern"_a,
             "dtype"_a.none());
  module.def("sparse_sample", product<sparse::sample>, "x"_a, "y"_a, "pattern"_a, "dtype"_a.none());
  module.def("sparse_row_softmax", on_pattern<sparse::row_softmax>);
  module.def("sparse_row_totals", on_pattern<sparse::row_totals>);
  module.def("sparse_densify", on_pattern<sparse::densify>);
  module.def("sparse_values_at", on_pattern<sparse::values_at>);
  module.def("sparse_take_values", [](nb::handle values, nb::handle index) {
    const Operand given = to_operand(values, "values");
    const Array positions = to_array(index, "index");
    return given.place.run(
        [&](const Context& ctx) { return sparse::take_values(ctx, positions, given.array); });
  });
  module.def("sparse_sum_values",
             [](nb::handle values, nb::handle index, std::int64_t size, bool is_distinct) {
               const Operand given = to_operand(values, "values");
               const Array positions = to_array(index, "index");
               return given.place.run([&](const Context& ctx) {
                 return sparse::sum_values(ctx, positions, given.array, size, is_distinct);
               });
             });
  module.def("sparse_spoil", [](nb::handle values, nb::handle faults) {
    const Operand given = to_operand(values, "values");
    const Array found = to_array(faults, "faults");
    return given.place.run(
        [&](const Context& ctx) { return sparse::spoiled(ctx, found, given.array); });
  });
  module.def("sparse_resize_entries", [](nb::handle array, nb::handle size) {
    const Operand given = to_operand(array, "array");
    const std::int64_t count = to_int64(size, "nnz");
    return given.place.run(
        [&](const Context& ctx) { return sparse::resize_entries(ctx, given.array, count); });
  });
}

const Subject pattern_subject(bind_patterns);
const Subject value_subject(bind_values);

}  // namespace
}  // namespace voxlace::python
