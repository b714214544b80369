#include "backends/cpu/sparse/entry_products.h"
#include "sparse/entry_products.h"
#include "sparse/operation.h"

namespace voxlace::sparse {
namespace {

/// The narrowest type that holds every value of both.
DType promoted(DType a, DType b) {
  if (a == b) return a;
  const auto is_double = [](DType dtype) {
    return dtype == DType::float64 || dtype == DType::complex128;
  };
  const bool needs_double = is_double(a) || is_double(b);
  if (is_complex(a) || is_complex(b)) return needs_double ? DType::complex128 : DType::complex64;
  return needs_double ? DType::float64 : DType::float32;
}

struct ProductTypes {
  DType operands;
  DType result;

  ProductTypes(const Checks& check, DType a, DType b, std::optional<DType> asked)
      : operands(promoted(a, b)), result(asked.value_or(operands)) {
    if (is_integer(result) || promoted(operands, result) != result) {
      fail<TypeError>(check.where(), "compute_dtype is ", result,
                      ", which cannot hold operands of ", a, " and ", b);
    }
    // Kernels widen half types as they read them.
    if (result != accumulator_of(operands)) operands = result;
  }
};

Array as_column(const Array& vector) {
  return {vector.address(), vector.dtype(), {vector.rows(), 1},
          vector.device(),  vector.owner(), {vector.strides()[0], 1}};
}

/// Whether the CPU's products of entries take these operands, given the right shapes.
bool suits_entries(const Context& ctx, const Indices& indices, const Array& a, const Array& b) {
  const auto suits = [&](const Array& array) {
    return array.size() > 0 && array.device() == ctx.device() && !is_integer(array.dtype());
  };
  return !ctx.device().is_cuda() && !ctx.is_reference() && suits(a) && suits(b) &&
         cpu::EntryReader::can_read(indices);
}

/// The result of `kernel(a, b, sums)`, which gets all three in the accumulator's type.
template <class Kernel>
Array over_entries(const Context& ctx, const Indices& indices, const Array& a, const Array& b,
                   const Shape& shape, const Kernel& kernel) {
  Array out = ctx.result(shape, promoted(a.dtype(), b.dtype()));
  const DType wide = accumulator_of(out.dtype());
  const Array sums = wide == out.dtype() ? out : ctx.empty(shape, wide);
  kernel(packed(ctx, a, wide), packed(ctx, b, wide), sums);
  if (wide != out.dtype()) copy_into(ctx, sums, out);
  spoil(ctx, indices.faults, out);
  return out;
}

}  // namespace

Array plan(const Context& ctx, const Compressed& pattern) {
  return Operation(ctx, "plan", pattern).planned_rows().plan;
}

Array multiply(const Context& ctx, const Compressed& pattern, const Array& values, const Array& x,
               std::optional<DType> dtype) {
  Operation call(ctx, "matmul", pattern);
  call.admit_values(values);
  call.check().array("x", x);
  const std::int64_t height = pattern.shape[0];
  const std::int64_t width = pattern.shape[1];
  const bool is_vector = x.rank() == 1;
  const Array matrix = is_vector ? as_column(x) : x;
  call.check().that(x.rank() >= 1 && x.rank() <= 3 && matrix.shape()[matrix.rank() - 2] == width,
                    "a matrix of shape ", pattern.shape, " takes x of shape (", width, ",), (",
                    width, ", k) or (B, ", width, ", k), not ", x.shape());
  const std::int64_t depth = matrix.shape().back();
  call.admit("x", matrix, {width, depth});
  const ProductTypes types(call.check(), values.dtype(), x.dtype(), dtype);

  const Shape shape = call.result_shape(is_vector ? Shape{height} : Shape{height, depth});
  if (call.nnz() == 0 || x.size() == 0)
    return call.finished(zeroed_result(ctx, shape, types.result));
  Array out = ctx.result(shape, types.result);
  if (out.size() == 0) return out;
  kernels_of(ctx).products.multiply(ctx, call.planned_rows(), call.values(values, types.operands),
                                    call.operand(matrix, 2, types.operands),
                                    call.for_kernels(out, {height, depth}));
  return call.finished(out);
}

Array sample(const Context& ctx, const Compressed& pattern, const Array& x, const Array& y,
             std::optional<DType> dtype) {
  Operation call(ctx, "sddmm", pattern);
  call.check().array("X", x);
  call.check().that(x.rank() == 2 || x.rank() == 3, "X must have shape (m, k) or (B, m, k), not ",
                    x.shape());
  call.admit("X", x, {pattern.shape[0], x.shape().back()});
  call.admit("Y", y, {pattern.shape[1], x.shape().back()});
  const ProductTypes types(call.check(), x.dtype(), y.dtype(), dtype);
  if (x.size() == 0 || y.size() == 0)
    return call.finished(zeroed_result(ctx, call.result_shape({call.nnz()}), types.result));
  return call.new_values(types.result, types.result, [&](const Array& out) {
    kernels_of(ctx).products.sample(ctx, call.planned_rows(), call.operand(x, 2, types.operands),
                                    call.operand(y, 2, types.operands), out);
  });
}

Array multiply_entries(const Context& ctx, const Array& values, const Array& x,
                       const Indices& indices, bool transposed) {
  const Indices given = checked(ctx, Checks(ctx, "matmul"), indices);
  const std::int64_t height = given.shape[transposed ? 1 : 0];
  const std::int64_t width = given.shape[transposed ? 0 : 1];
  const bool is_compressed = given.format == Format::csr && !transposed;
  if (is_compressed || !suits_entries(ctx, given, values, x) ||
      values.shape() != Shape{given.nnz()} || (x.rank() != 1 && x.rank() != 2) ||
      x.rows() != width || height == 0) {
    return multiply(ctx, compress(ctx, given, transposed), values, x);
  }
  const std::int64_t depth = x.size() / width;
  return over_entries(ctx, given, values, x, x.rank() == 1 ? Shape{height} : Shape{height, depth},
                      [&](const Array& left, const Array& right, const Array& out) {
                        cpu::multiply_entries(ctx, cpu::EntryReader(given, transposed), left, right,
                                              out.reshaped({height, depth}));
                      });
}

Array sample_entries(const Context& ctx, const Array& x, const Array& y, const Indices& indices,
                     bool transposed) {
  if (transposed) return sample_entries(ctx, y, x, indices, false);
  const Indices given = checked(ctx, Checks(ctx, "sddmm"), indices);
  if (given.format == Format::csr || !suits_entries(ctx, given, x, y) || x.rank() != 2 ||
      x.rows() != given.shape[0] || y.shape() != Shape{given.shape[1], x.cols()}) {
    return sample(ctx, compress(ctx, given, false), x, y);
  }
  return over_entries(ctx, given, x, y, {given.nnz()},
                      [&](const Array& left, const Array& right, const Array& out) {
                        cpu::sample_entries(cpu::EntryReader(given), left, right, out);
                      });
}

}  // namespace voxlace::sparse
