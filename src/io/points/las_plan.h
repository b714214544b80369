#pragma once

#include "io/points/encoder.h"

namespace voxlace::io {

/// How a cloud's fields go into a LAS file.
struct LasPlan {
  /// The cloud's own, or a new one, with a record that describes the extra bytes.
  LasHeader header;
  /// A column for each of the cloud's fields, in their order.
  RecordLayout layout;
};

[[nodiscard]] LasPlan plan_las(const Plan& plan);

}  // namespace voxlace::io
