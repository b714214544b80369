// How a file's points become a model's: in metres, with z up, and without those that take no part.

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/points/asprs.h"
#include "io/points/cloud.h"
#include "io/text.h"
#include "model/clouds.h"

namespace voxlace {
namespace {

struct Turn {
  std::string_view name;
  /// The file's axis, counted from 1 and signed, that becomes each of x, y and z. None mirrors.
  std::array<int, 3> axes;
};

/// In the order of UpAxis.
constexpr Turn kTurns[] = {{"x", {2, 3, 1}},   {"y", {1, -3, 2}},  {"z", {1, 2, 3}},
                           {"-x", {3, 2, -1}}, {"-y", {1, 3, -2}}, {"-z", {1, -2, -3}}};

}  // namespace

UpAxis up_axis_named(std::string_view name) {
  const std::string word = io::lowered(name.substr(name.starts_with('+') ? 1 : 0));
  const auto* const turn = std::ranges::find(kTurns, word, &Turn::name);
  if (turn == std::end(kTurns)) {
    fail<ValueError>("up", io::in_quotes(name), " is not one of x, y, z, -x, -y and -z");
  }
  return static_cast<UpAxis>(turn - kTurns);
}

std::bitset<256> classes_named(std::string_view list) {
  std::bitset<256> classes;
  for (std::size_t begin = 0; begin < list.size();) {
    const std::size_t end = std::min(list.find(',', begin), list.size());
    const std::string_view word = io::trimmed(list.substr(begin, end - begin));
    const std::int64_t number = io::parse_integer(word).value_or(-1);
    if (io::lowered(word) == "all") {
      classes |= io::classes_but_noise();
    } else if (number >= 0 && number <= 255) {
      classes.set(number);
    } else {
      fail<ValueError>("reclassify", io::in_quotes(word), " is neither all nor a class, 0 to 255");
    }
    begin = end + 1;
  }
  return classes;
}

Units model::units_for(const io::PointCloud& cloud, const CloudOptions& options) {
  if (!options.units) return cloud.las ? units_of(*cloud.las) : Units();
  const auto [horizontal, vertical] = *options.units;
  if (!(horizontal > 0 && vertical > 0 && std::isfinite(horizontal + vertical))) {
    fail<ValueError>("units", "must be positive and finite, but are ", horizontal, " and ",
                     vertical);
  }
  return *options.units;
}

Array positions_for(const Model& model, const io::PointCloud& cloud, const CloudOptions& options) {
  io::check_cloud(cloud, "model");
  const Units units = model::units_for(cloud, options);
  // Another format's "classification" may follow any scheme, unless the task is that of ASPRS.
  const bool has_classes = cloud.las || model::ground_label(model);
  const std::vector<std::int64_t> left_out =
      io::withheld_and_noise(cloud, has_classes, options.reclassify);
  const Context host;
  const bool is_scaled = units != Units();
  Array given = packed(host, cloud.positions, is_scaled ? DType::float64 : cloud.positions.dtype());
  if (!is_scaled && options.up == UpAxis::z && left_out.empty()) return given;

  Array positions = host.empty(given.shape(), given.dtype());
  visit_among<float, double>(given.dtype(), [&]<class Real>() {
    Real* const out = positions.data<Real>();
    for (int axis = 0; axis < 3; ++axis) {
      const int source = kTurns[static_cast<int>(options.up)].axes[axis];
      const auto factor =
          static_cast<Real>(std::copysign(axis < 2 ? units.horizontal : units.vertical, source));
      for (std::int64_t row = 0; row < given.rows(); ++row) {
        out[3 * row + axis] = factor * given.data<Real>()[3 * row + std::abs(source) - 1];
      }
    }
    for (const std::int64_t row : left_out) {
      std::fill_n(out + 3 * row, 3, std::numeric_limits<Real>::quiet_NaN());
    }
  });
  return positions;
}

}  // namespace voxlace
