// A GPU moves rows in packs of 16 bytes where their width and address allow it.

#include <functional>

#include "support.h"
#include "voxlace/group_norm.h"
#include "voxlace/pooling.h"
#include "voxlace/rows.h"

namespace voxlace::test {
namespace {

constexpr std::int64_t kRows = 1100;

/// The same values, one place past an aligned address.
Array shifted(const Context& ctx, const Array& values) {
  Array moved = ctx.empty({values.size() + 1}, values.dtype())
                    .slice(0, 1, values.size() + 1)
                    .reshaped(values.shape());
  copy_into(ctx, values, moved);
  return moved;
}

TEST_P(FastBackend, OperatorsOnRowsEqualTheReferenceAndIgnoreAlignment) {
  std::mt19937 random(5);
  Rows cells;
  std::vector<std::int32_t> index;
  for (std::int64_t row = 0; row < kRows; ++row) {
    cells.push_back({row % 37 == 5 ? 2 : 0, row, 0, 0});
    index.push_back(static_cast<std::int32_t>(random() % 300) - 1);
  }
  const auto set = [&](const Context& on) {
    return CoordinateSet(on, to_device(on, host_coords(cells, 4)));
  };
  const auto map = [&](const Context& on) {
    return RowMap{to_device(on, Array::borrow(index.data(), {kRows, 1})), kRows};
  };
  using Operator = std::function<Array(const Context&, const Array&, const Norm&)>;
  using On = const Context&;
  const Operator operators[] = {
      [](On on, auto& x, auto& norm) { return layer_norm(on, x, norm); },
      [](On on, auto& x, auto& norm) { return rms_norm(on, x, norm); },
      [](On on, auto& x, auto& norm) { return batch_norm(on, x, norm); },
      [&](On on, auto& x, auto& norm) { return group_norm(on, set(on), x, x.cols(), 4, norm); },
      [&](On on, auto& x, auto& norm) { return group_norm(on, set(on), x, 2, 3, norm); },
      [](On on, auto& x, auto&) { return softmax_channels(on, x); },
      [](On on, auto& x, auto& norm) {
        return elementwise(on, x, {norm.weight, norm.bias, x, {ActivationKind::silu}});
      },
      [](On on, auto& x, auto&) { return relu_grad(on, x, x); },
      [&](On on, auto& x, auto&) { return gather_rows(on, map(on), x); },
      [&](On on, auto& x, auto&) { return reduce_rows(on, map(on), x, Reduction::mean).values; },
      [&](On on, auto& x, auto&) { return reduce_rows(on, map(on), x, Reduction::max).values; },
      [&](On on, auto& x, auto&) { return global_pool(on, set(on), x, PoolMode::avg); },
      [&](On on, auto& x, auto&) { return global_pool(on, set(on), x, PoolMode::max); },
      [&](On on, auto& x, auto&) {
        return broadcast(on, set(on), x.slice(0, 0, 3), BroadcastMode::mul, x);
      }};
  const Context exact = Context::reference();
  for (const DType dtype : kFloatTypes) {
    for (const std::int64_t width : {6, 8, 24, 136}) {
      const Array feats = random_array(random, {kRows, width}, dtype);
      const Norm norm{random_array(random, {width}, dtype), random_array(random, {width}, dtype)};
      const Array aligned = to_device(ctx(), feats);
      const Norm here{to_device(ctx(), norm.weight), to_device(ctx(), norm.bias)};
      for (const Operator& run : operators) {
        SCOPED_TRACE(::testing::Message() << &run - operators << ": " << dtype << " by " << width);
        const std::vector<double> actual = floats(run(ctx(), aligned, here));
        EXPECT_LE(relative_error(actual, doubles_of(run(exact, feats, norm))), tolerance(dtype));
        EXPECT_EQ(floats(run(ctx(), shifted(ctx(), aligned), here)), actual);
      }
    }
  }
}

}  // namespace
}  // namespace voxlace::test
