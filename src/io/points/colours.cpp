#include "io/points/colours.h"

#include <array>
#include <cmath>

namespace voxlace::io {
namespace {

constexpr double kByteLevels = 256;

}  // namespace

bool is_colour(std::string_view name) {
  const std::string lower = lowered(name);
  return lower == "red" || lower == "green" || lower == "blue";
}

std::optional<double> brightest_of(const PointCloud& cloud, std::optional<double> before) {
  std::array<double, 1024> block{};
  for (const auto& [name, values] : cloud.fields) {
    if (!is_colour(name)) continue;
    double brightest = before.value_or(0);
    for (std::int64_t first = 0; first < values.rows(); first += std::ssize(block)) {
      const auto part = std::span(block).first(std::min(std::ssize(block), values.rows() - first));
      load_values(strided(values).from(first), part);
      for (const double value : part)
        brightest = std::max(brightest, value >= 0 ? value : HUGE_VAL);
    }
    before = brightest;
  }
  return before;
}

std::vector<FieldView> unpacked_colours(const PointCloud& cloud) {
  if (!cloud.pcd || std::ranges::any_of(cloud.fields, is_colour, &PointField::name)) return {};
  for (const auto& [name, values] : cloud.fields) {
    if ((name != "rgb" && name != "rgba") || size_of(values.dtype()) != 4) continue;
    const Strided packed = strided(values);
    const auto byte = [&](int index) {
      return Strided{packed.data + (values.rows() > 0 ? index : 0), packed.step, DType::uint8};
    };
    return {{"red", byte(2)}, {"green", byte(1)}, {"blue", byte(0)}};
  }
  return {};
}

std::optional<Column::Scaling> las_colour_scaling(const Plan& plan, const FieldView& field) {
  constexpr Column::Scaling kFromByte{.scale = 1 / kByteLevels};
  constexpr Column::Scaling kFromFraction{.scale = 1 / (kByteLevels * kByteLevels - 1)};
  const DType dtype = field.values.dtype;
  if (dtype == DType::uint8) return kFromByte;
  // Other types, such as the float64 of text, do not tell their depth.
  if (dtype == DType::uint16 || plan.first.las || !is_colour(field.name)) return {};
  const double brightest = plan.all.brightest.value_or(HUGE_VAL);
  if (brightest <= 1 && is_float(dtype)) return kFromFraction;
  if (brightest < kByteLevels) return kFromByte;
  return {};
}

RecordLayout with_byte_colours(const Plan& plan, const RecordLayout& layout) {
  // With this offset, rounding gives the high byte.
  constexpr Column::Scaling kToByte{kByteLevels, (kByteLevels - 1) / 2};
  // Many LAS files hold bytes as they are, against the specification.
  const bool is_deep = plan.all.brightest.value_or(HUGE_VAL) >= kByteLevels;
  RecordLayout result;
  for (const Column& column : layout.columns) {
    const bool narrows = plan.first.las && is_colour(column.name) && column.stored == DType::uint16;
    Column& added = result.add(column.name, narrows ? DType::uint8 : column.stored);
    if (narrows && is_deep) added.scaling = kToByte;
  }
  return result;
}

}  // namespace voxlace::io
