#include "io/points/asprs.h"

#include <algorithm>

#include "io/points/cloud.h"
#include "io/values.h"
#include "voxlace/context.h"

namespace voxlace::io {
namespace {

constexpr std::uint8_t kUnclassified = 1;
constexpr std::uint8_t kGround = 2;
constexpr std::uint8_t kLowNoise = 7;
constexpr std::uint8_t kHighNoise = 18;

constexpr std::string_view kClasses = "classification";
constexpr std::string_view kWithheld = "withheld";

/// Zero for a value that is no byte, and for all if the cloud lacks the field.
std::vector<std::uint8_t> field_as_bytes(const PointCloud& cloud, std::string_view name) {
  std::vector<std::uint8_t> bytes(cloud.positions.rows());
  if (const PointField* const field = cloud.find(name)) {
    std::vector<double> values(bytes.size());
    load_values(strided(field->values), values);
    std::ranges::transform(values, bytes.begin(), [](double value) {
      return static_cast<std::uint8_t>(value >= 0 && value <= 255 ? value : 0);
    });
  }
  return bytes;
}

}  // namespace

std::bitset<256> classes_but_noise() {
  return std::bitset<256>().set().reset(kLowNoise).reset(kHighNoise);
}

std::vector<std::int64_t> withheld_and_noise(const PointCloud& cloud, bool has_classes,
                                             const std::bitset<256>& more) {
  if (cloud.find(kClasses) == nullptr && cloud.find(kWithheld) == nullptr) return {};
  const std::vector<std::uint8_t> classes = field_as_bytes(cloud, kClasses);
  const std::vector<std::uint8_t> withheld = field_as_bytes(cloud, kWithheld);
  const std::bitset<256> takes_part = classes_but_noise() | more;
  std::vector<std::int64_t> rows;
  for (std::int64_t row = 0; row < std::ssize(classes); ++row) {
    if (withheld[row] != 0 || (has_classes && !takes_part[classes[row]])) rows.push_back(row);
  }
  return rows;
}

std::int64_t assign_ground_class(PointCloud& cloud, const Array& labels, std::int32_t ground,
                                 const std::bitset<256>& more) {
  const std::vector<std::uint8_t> older = field_as_bytes(cloud, kClasses);
  const std::vector<std::uint8_t> withheld = field_as_bytes(cloud, kWithheld);
  const std::vector<std::int32_t> found = to_vector<std::int32_t>(Context(), labels);
  const Array classes = Context().empty({labels.rows()}, DType::uint8);
  std::int64_t changed = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    std::uint8_t& newer = classes.data<std::uint8_t>()[i] = older[i];
    if (found[i] < 0 || withheld[i] != 0) continue;
    if (older[i] <= kGround) newer = kUnclassified;
    if (found[i] == ground && (older[i] <= kGround || more[older[i]])) newer = kGround;
    changed += newer != older[i] ? 1 : 0;
  }
  cloud = with_result(std::move(cloud), classes, kClasses);
  return changed;
}

}  // namespace voxlace::io
