#pragma once

#include <bitset>
#include <cstdint>
#include <vector>

#include "voxlace/io.h"

// What a network may do with a survey's ASPRS classes. `more` are classes that the user gave up.

namespace voxlace::io {

/// The rows that are withheld, or if `has_classes`, are noise of a class that is not in `more`.
[[nodiscard]] std::vector<std::int64_t> withheld_and_noise(const PointCloud& cloud,
                                                           bool has_classes,
                                                           const std::bitset<256>& more);

/// Every class but those of noise.
[[nodiscard]] std::bitset<256> classes_but_noise();

/// Among the labelled points of classes 0, 1, 2 and `more` that are not withheld, those labelled
/// `ground` get class 2, and the rest of classes 0 and 2 get class 1. Returns how many changed.
std::int64_t assign_ground_class(PointCloud& cloud, const Array& labels, std::int32_t ground,
                                 const std::bitset<256>& more = {});

}  // namespace voxlace::io
