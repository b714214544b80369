#include "support.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

namespace voxlace::test {

INSTANTIATE_TEST_SUITE_P(On, EveryBackend, ::testing::Values("reference", "cpu", "cuda"),
                         [](const auto& backend) { return backend.param; });

INSTANTIATE_TEST_SUITE_P(On, FastBackend, ::testing::Values("cpu", "cuda"),
                         [](const auto& backend) { return backend.param; });

void EveryBackend::SetUp() {
  if (GetParam() == "reference") ctx_ = Context::reference();
  if (GetParam() != "cuda") return;
  if (!cuda_is_available()) GTEST_SKIP() << "needs a GPU";
  ctx_ = Context(Device::cuda());
}

Array EveryBackend::coords(const Rows& rows, std::int64_t width) const {
  return to_device(ctx(), host_coords(rows, rows.empty() ? width : std::ssize(rows[0])));
}

CoordinateSet EveryBackend::line(const std::vector<std::int64_t>& xs, const Axes& stride) const {
  Rows rows;
  for (const std::int64_t x : xs) rows.push_back({0, x, 0, 0});
  return {ctx(), coords(rows), {.stride = stride}};
}

Array EveryBackend::column(const std::vector<float>& values) const {
  return array(values, {std::ssize(values), 1});
}

std::vector<double> EveryBackend::floats(const Array& values) const {
  return doubles_of(to_host(ctx(), values));
}

std::vector<std::int32_t> EveryBackend::ints(const Array& values) const {
  return to_vector<std::int32_t>(ctx(), values);
}

Rows EveryBackend::rows_of(const CoordinateSet& set) const {
  const auto values = ints(set.coords().slice(0, 0, set.count(ctx())));
  Rows rows;
  for (auto row = values.begin(); row != values.end(); row += 1 + set.dims())
    rows.emplace_back(row, row + 1 + set.dims());
  return rows;
}

std::vector<double> doubles_of(const Array& values, const Context& ctx) {
  return to_vector<double>(ctx, packed(ctx, values, DType::float64));
}

Array random_array(std::mt19937& random, const Shape& shape, DType dtype) {
  const Array values = Context().empty(shape, DType::float64);
  std::uniform_real_distribution uniform(-1.0, 1.0);
  for (double& value : values.span<double>()) value = uniform(random);
  return packed(Context(), values, dtype);
}

Rows random_cells(std::mt19937& random, int dims, int count, int extent) {
  std::uniform_int_distribution<std::int64_t> along(-extent / 2, extent - extent / 2 - 1);
  std::set<std::vector<std::int64_t>> cells;
  for (int i = 0; i < count; ++i) {
    std::vector<std::int64_t> cell{i % 3 == 0 ? 2 : 0};
    for (int axis = 0; axis < dims; ++axis) cell.push_back(along(random));
    cells.insert(cell);
  }
  Rows rows(cells.begin(), cells.end());
  std::ranges::shuffle(rows, random);
  return rows;
}

Array host_coords(const Rows& rows, std::int64_t width) {
  Array out = Context().empty({std::ssize(rows), width}, DType::int64);
  auto* next = out.data<std::int64_t>();
  for (const auto& row : rows) next = std::ranges::copy(row, next).out;
  return out;
}

double relative_error(const std::vector<double>& actual, const std::vector<double>& expected) {
  if (actual.size() != expected.size()) return std::numeric_limits<double>::infinity();
  double difference = 0;
  double scale = std::numeric_limits<double>::min();
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i] - expected[i])) return std::numeric_limits<double>::quiet_NaN();
    difference = std::max(difference, std::abs(actual[i] - expected[i]));
    scale = std::max(scale, std::abs(expected[i]));
  }
  return difference / scale;
}

double tolerance(DType dtype) {
  switch (dtype) {
    case DType::float16:
      return 0x1.1p-10;
    case DType::bfloat16:
      return 0x1.1p-7;
    case DType::float32:
      return 1e-5;
    default:
      return 1e-13;
  }
}

}  // namespace voxlace::test
