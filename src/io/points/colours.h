#pragma once

#include "io/points/encoder.h"

// LAS has 16 bits for each of red, green and blue. PLY and PTS have 8 by custom, and PCD packs
// three bytes into one field.

namespace voxlace::io {

/// Whether the name is red, green or blue, in any case.
[[nodiscard]] bool is_colour(std::string_view name);

/// See `PointSummary::brightest`.
[[nodiscard]] std::optional<double> brightest_of(const PointCloud& cloud,
                                                 std::optional<double> before);

/// Red, green and blue, if the cloud is from a PCD file and has them only packed.
[[nodiscard]] std::vector<FieldView> unpacked_colours(const PointCloud& cloud);

/// What takes a colour, or an infrared value, to LAS's 16 bits.
[[nodiscard]] std::optional<Column::Scaling> las_colour_scaling(const Plan& plan,
                                                                const FieldView& field);

/// `layout`, which has a column for each field, with a LAS file's colours as bytes.
[[nodiscard]] RecordLayout with_byte_colours(const Plan& plan, const RecordLayout& layout);

}  // namespace voxlace::io
