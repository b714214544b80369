#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "voxlace/context.h"
#include "voxlace/coordinates.h"

namespace voxlace::test {

using Rows = std::vector<std::vector<std::int64_t>>;

inline constexpr std::array kFloatTypes{DType::float16, DType::bfloat16, DType::float32,
                                        DType::float64};

/// Runs a test on the reference, cpu and cuda back ends; the last skips without a GPU.
class EveryBackend : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  [[nodiscard]] const Context& ctx() const { return ctx_; }

  /// `values` on this back end's device, as a vector unless `shape` is given.
  template <class T>
  [[nodiscard]] Array array(const std::vector<T>& values, const Shape& shape = {}) const {
    const Array view =
        Array::borrow(values.data(), shape.empty() ? Shape{std::ssize(values)} : shape);
    const Array host = Context().empty(view.shape(), view.dtype());
    copy_into(Context(), view, host);
    return to_device(ctx(), host);
  }

  /// int64 coordinates.
  [[nodiscard]] Array coords(const Rows& rows, std::int64_t width = 4) const;
  /// The cells (0, x, 0, 0).
  [[nodiscard]] CoordinateSet line(const std::vector<std::int64_t>& xs,
                                   const Axes& stride = 1) const;
  /// float32 (N, 1).
  [[nodiscard]] Array column(const std::vector<float>& values) const;

  /// Any array of this back end or of the host, flattened.
  [[nodiscard]] std::vector<double> floats(const Array& values) const;
  [[nodiscard]] std::vector<std::int32_t> ints(const Array& values) const;
  /// The real rows of a set.
  [[nodiscard]] Rows rows_of(const CoordinateSet& set) const;

 private:
  Context ctx_;
};

/// The same without the reference, for tests that compare with it.
class FastBackend : public EveryBackend {};

/// An array of any type on the device of `ctx`, flattened.
[[nodiscard]] std::vector<double> doubles_of(const Array& values, const Context& ctx = Context());

/// Host values, uniform in [-1, 1).
[[nodiscard]] Array random_array(std::mt19937& random, const Shape& shape, DType dtype);

/// About `count` distinct cells in random order: in batch items 0 and 2, from -extent / 2 on.
[[nodiscard]] Rows random_cells(std::mt19937& random, int dims, int count, int extent);

/// `rows` as host int64.
[[nodiscard]] Array host_coords(const Rows& rows, std::int64_t width);

/// The largest difference, as a share of the largest expected value. NaN if there is one.
[[nodiscard]] double relative_error(const std::vector<double>& actual,
                                    const std::vector<double>& expected);

/// What one rounding to `dtype`, and summing in its accumulator, may cost.
[[nodiscard]] double tolerance(DType dtype);

/// Matches a callable that throws `E` with `part` in its message.
template <class E = ValueError>
auto Fails(const std::string& part) {
  return ::testing::ThrowsMessage<E>(::testing::HasSubstr(part));
}

}  // namespace voxlace::test
