#include "io/points/cloud.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>

#include "io/points/colours.h"
#include "io/text.h"
#include "io/values.h"
#include "voxlace/context.h"

namespace voxlace::io {
namespace {

/// A field that already has the name is kept as "input_" + name.
void add_field(PointCloud& cloud, const std::string& name, Array values) {
  const auto older = std::ranges::find(cloud.fields, name, &PointField::name);
  if (older != cloud.fields.end()) {
    std::string unused = name;
    while (cloud.find(unused) != nullptr) unused.insert(0, "input_");
    older->name = unused;
  }
  cloud.fields.push_back({name, std::move(values)});
}

template <class T>
void add_finite_points(std::span<const T> values, PointSummary& summary) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  std::array<T, 3> least{kInfinity, kInfinity, kInfinity};
  std::array<T, 3> most{-kInfinity, -kInfinity, -kInfinity};
  std::int64_t count = 0;
  for (std::size_t i = 0; i < values.size(); i += 3) {
    const T x = values[i];
    const T y = values[i + 1];
    const T z = values[i + 2];
    if (!(std::isfinite(x) && std::isfinite(y) && std::isfinite(z))) continue;
    least = {std::min(least[0], x), std::min(least[1], y), std::min(least[2], z)};
    most = {std::max(most[0], x), std::max(most[1], y), std::max(most[2], z)};
    ++count;
  }
  for (std::size_t axis = 0; count > 0 && axis < 3; ++axis) {
    if (summary.points == 0 || least[axis] < summary.min[axis]) summary.min[axis] = least[axis];
    if (summary.points == 0 || most[axis] > summary.max[axis]) summary.max[axis] = most[axis];
  }
  summary.points += count;
}

}  // namespace

const PointField* PointCloud::find(std::string_view name) const {
  auto found = std::ranges::find(fields, name, &PointField::name);
  if (found == fields.end()) {
    found = std::ranges::find(fields, lowered(name),
                              [](const PointField& field) { return lowered(field.name); });
  }
  return found == fields.end() ? nullptr : &*found;
}

void check_cloud(const PointCloud& cloud, std::string_view where) {
  const Array& positions = cloud.positions;
  if (positions.rank() != 2 || positions.cols() != 3 || positions.device().is_cuda()) {
    fail<ValueError>(where, "positions must be (N, 3) on the host, but are ", positions.shape(),
                     " on ", positions.device());
  }
  if (positions.dtype() != DType::float32 && positions.dtype() != DType::float64) {
    fail<TypeError>(where, "positions must be float32 or float64, but are ", positions.dtype());
  }
  std::set<std::string_view> names{"", "x", "y", "z", "X", "Y", "Z"};
  for (const auto& [name, values] : cloud.fields) {
    if (values.shape() != Shape{positions.rows()} || values.device().is_cuda()) {
      fail<ValueError>(where, "field ", in_quotes(name), " must be ", Shape{positions.rows()},
                       " on the host, but is ", values.shape(), " on ", values.device());
    }
    if (is_complex(values.dtype())) {
      fail<TypeError>(where, "field ", in_quotes(name), " must be real, but is ", values.dtype());
    }
    if (!names.insert(name).second) {
      fail<ValueError>(where, "a field needs a name of its own, other than x, y and z, but one is ",
                       in_quotes(name));
    }
  }
}

PointCloud with_result(PointCloud cloud, const Array& result, std::string_view name) {
  if (result.rank() == 1) add_field(cloud, std::string(name), result);
  for (std::int64_t c = 0; result.rank() == 2 && c < result.cols(); ++c) {
    add_field(cloud, std::string(name) + '_' + std::to_string(c),
              packed(Context(), result.slice(1, c, c + 1)).reshaped({result.rows()}));
  }
  return cloud;
}

PointSummary summarize(const PointCloud& cloud, PointSummary before) {
  check_cloud(cloud, "summarize");
  const Array positions = packed(Context(), cloud.positions);
  PointSummary summary = before;
  visit_among<float, double>(
      positions.dtype(), [&]<class T>() { add_finite_points<T>(positions.span<T>(), summary); });
  summary.skipped += positions.rows() - (summary.points - before.points);
  summary.brightest = brightest_of(cloud, before.brightest);
  return summary;
}

}  // namespace voxlace::io
