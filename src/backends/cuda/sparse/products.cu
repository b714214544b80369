#include "backends/cuda/executor.cuh"
#include "backends/cuda/sparse/kernels.h"
#include "backends/cuda/sparse/plan.cuh"
#include "backends/portable/sparse/products.h"

namespace voxlace::cuda {
namespace {

/// Keeps a few segments past the last entry within int32.
constexpr std::int64_t kMostEntries = (std::int64_t{1} << 31) - (1 << 16);
/// These two fit the y and z axes of a grid.
constexpr std::int64_t kMostColumns = 1 << 18;
constexpr std::int64_t kMostItems = 65535;

/// NumPy aligns a complex number only as its parts need.
bool is_aligned(const Array& array) {
  return reinterpret_cast<std::uintptr_t>(array.address()) % size_of(array.dtype()) == 0;
}

/// The plain loops serve what is too large for the kernels here.
struct Products final : portable::Products<Executor> {
  using Plain = portable::Products<Executor>;

  Array plan(const Context& ctx, const CompressedRows& pattern) const override {
    const bool fits =
        pattern.indices.dtype() == DType::int32 && pattern.rows() + pattern.nnz() <= kMostEntries;
    return fits ? plan_rows(ctx, pattern) : Array();
  }

  void multiply(const Context& ctx, const CompressedRows& pattern, const Array& values,
                const Array& x, const Array& out) const override {
    if (!launched(x.shape()[2] == 1 ? multiply_vectors : multiply_matrices, ctx, pattern, values, x,
                  out))
      Plain::multiply(ctx, pattern, values, x, out);
  }

  void sample(const Context& ctx, const CompressedRows& pattern, const Array& x, const Array& y,
              const Array& out) const override {
    if (!launched(sample_products, ctx, pattern, x, y, out)) Plain::sample(ctx, pattern, x, y, out);
  }

  static bool launched(decltype(&sample_products) kernel, const Context& ctx,
                       const CompressedRows& pattern, const Array& left, const Array& right,
                       const Array& out) {
    if (!pattern.plan.defined() || right.shape()[2] > kMostColumns || !is_aligned(left) ||
        !is_aligned(right))
      return false;
    for (std::int64_t first = 0; first < out.rows(); first += kMostItems) {
      const auto items = [&](const Array& array) {
        return array.strides()[0] == 0
                   ? array
                   : array.slice(0, first, std::min(first + kMostItems, out.rows()));
      };
      kernel(ctx, PlannedRows(pattern), items(left), items(right), items(out));
    }
    return true;
  }
};

}  // namespace

const ProductKernels& product_kernels() {
  static const Products kernels;
  return kernels;
}

}  // namespace voxlace::cuda
