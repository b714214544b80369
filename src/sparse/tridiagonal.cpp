#include "voxlace/tridiagonal.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "backends/tridiagonal_kernels.h"
#include "core/checks.h"

namespace voxlace {
namespace {

constexpr std::string_view kWhere = "tridiagonal_solve";

Shape joined(Shape shape, const Shape& more) {
  for (const std::int64_t extent : more) shape.push_back(extent);
  return shape;
}

std::int64_t product(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

/// The axes of a call, once its arguments are broadcast.
struct Layout {
  Shape batch;
  /// (m,) or (m, k).
  Shape right_side;

  Layout(const Shape& lower, const Shape& diagonal, const Shape& upper, const Shape& b) {
    const auto require = [&](bool condition, const auto&... need) {
      Checks(Device{}, kWhere)
          .that(condition, need..., ", but dl, d, du and b have shapes ", lower, ", ", diagonal,
                ", ", upper, " and ", b);
    };
    require(std::min({lower.size(), diagonal.size(), upper.size(), b.size()}) > 0,
            "every argument needs an axis");
    const std::int64_t m = diagonal.back();
    require(lower.back() == m && upper.back() == m,
            "the diagonals must have one length (dl[0] and du[-1] are there, and ignored)");
    const bool has_columns = b.size() > std::max({lower.size(), diagonal.size(), upper.size()});
    right_side = has_columns ? Shape{m, b.back()} : Shape{m};
    require(b[b.size() - right_side.size()] == m, "b must be (..., ", m,
            has_columns ? ", k), as it has more axes than the diagonals" : ")");

    const auto broadcast = [&](const Shape& shape, int inner_axes) {
      Shape other(shape.begin(), shape.end() - inner_axes);
      if (other.size() > batch.size()) std::swap(other, batch);
      for (int axis = 0; axis < other.size(); ++axis) {
        std::int64_t& extent = batch[batch.size() - other.size() + axis];
        require(extent == other[axis] || extent == 1 || other[axis] == 1,
                "the batch axes must broadcast");
        if (extent == 1) extent = other[axis];
      }
    };
    for (const Shape* shape : {&lower, &diagonal, &upper}) broadcast(*shape, 1);
    broadcast(b, right_side.size());
  }

  [[nodiscard]] Shape solution() const { return joined(batch, right_side); }

  /// The position in the batch of its `flat`-th system.
  [[nodiscard]] Shape index_of(std::int64_t flat) const {
    Shape index = batch;
    for (int axis = batch.size() - 1; axis >= 0; flat /= batch[axis--])
      index[axis] = flat % batch[axis];
    return index;
  }
};

Array strided_view(const Array& array, const Shape& shape, const Shape& strides) {
  return {array.address(), array.dtype(), shape, array.device(), array.owner(), strides};
}

Array broadcast_to(const Array& array, const Shape& shape) {
  Shape strides = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int own = axis - (shape.size() - array.rank());
    strides[axis] = own >= 0 && array.shape()[own] != 1 ? array.strides()[own] : 0;
  }
  return strided_view(array, shape, strides);
}

/// A diagonal as the kernels take it. One that all systems share is not repeated.
Array for_each_system(const Context& ctx, const Array& diagonal, const Shape& batch) {
  const std::int64_t m = diagonal.shape().back();
  const Shape flat{product(batch), m};
  const Array all = broadcast_to(diagonal, joined(batch, {m}));
  const Shape& strides = all.strides();
  if (std::any_of(strides.begin(), strides.end() - 1, [](auto stride) { return stride != 0; }))
    return packed(ctx, all).reshaped(flat);
  return strided_view(packed(ctx, strided_view(all, {m}, {strides.back()})), flat, {0, 1});
}

bool overlaps(const Array& diagonal, const Array& b) {
  const auto first = reinterpret_cast<std::uintptr_t>(diagonal.address());
  const auto b_first = reinterpret_cast<std::uintptr_t>(b.address());
  const std::size_t bytes = diagonal.bytes() / (diagonal.strides()[0] == 0 ? diagonal.rows() : 1);
  return first < b_first + b.bytes() && b_first < first + bytes;
}

void refuse_singular(const Context& ctx, const Array& singular, const Layout& layout) {
  const std::vector<std::int32_t> flags = to_vector<std::int32_t>(ctx, singular);
  const auto first = std::ranges::find(flags, 1);
  if (first == flags.end()) return;
  if (layout.batch.empty()) fail<ValueError>(kWhere, "the system is singular");
  const Shape index = layout.index_of(first - flags.begin());
  const auto refuse = [&](const auto& shown) {
    fail<ValueError>(kWhere, "the system at index ", shown, " is singular (",
                     std::ranges::count(flags, 1), " of ", flags.size(), " in all)");
  };
  index.size() == 1 ? refuse(index[0]) : refuse(index);
}

}  // namespace

Shape tridiagonal_solution_shape(const Shape& lower, const Shape& diagonal, const Shape& upper,
                                 const Shape& b) {
  return Layout(lower, diagonal, upper, b).solution();
}

Array tridiagonal_solve(const Context& ctx, const Tridiagonal& a, const Array& b,
                        const TridiagonalOptions& options) {
  const Checks check(ctx, kWhere);
  check.array("d", a.diagonal);
  const DType dtype = a.diagonal.dtype();
  if (dtype != DType::float32 && dtype != DType::float64)
    fail<TypeError>(kWhere, "d must be float32 or float64, not ", dtype);
  check.dtype("dl, like d,", a.lower, dtype);
  check.dtype("du, like d,", a.upper, dtype);
  check.dtype("b, like d,", b, dtype);
  const Layout layout(a.lower.shape(), a.diagonal.shape(), a.upper.shape(), b.shape());
  const Shape shape = layout.solution();
  if (std::ranges::count(shape, 0) > 0) return ctx.result(shape, dtype);

  const TridiagonalSystems systems{for_each_system(ctx, a.lower, layout.batch),
                                   for_each_system(ctx, a.diagonal, layout.batch),
                                   for_each_system(ctx, a.upper, layout.batch), options.transpose};
  const bool is_ready = b.is_packed() && b.shape() == shape;
  const bool in_place = options.overwrite_b && is_ready && !overlaps(systems.lower, b) &&
                        !overlaps(systems.diagonal, b) && !overlaps(systems.upper, b);
  Array x = in_place ? b : ctx.result(shape, dtype);
  if (!is_ready) copy_into(ctx, broadcast_to(b, shape), x);

  const std::int64_t count = systems.diagonal.rows();
  const Shape flat{count, systems.diagonal.cols(), x.size() / systems.diagonal.size()};
  const Array singular = options.check ? ctx.zeros({count}, DType::int32) : Array();
  backend_of(ctx).tridiagonal.solve(ctx, systems, (is_ready ? b : x).reshaped(flat),
                                    x.reshaped(flat), singular);
  if (options.check) refuse_singular(ctx, singular, layout);
  return x;
}

}  // namespace voxlace
