#pragma once

#include "model/operators.h"

namespace voxlace::model {

/// The type that the `dtype` of a node or port names.
[[nodiscard]] DType dtype_in(const io::JsonValue& object);

/// The slot of input 0 as packed floats on the device, with `cols` columns. They have the model's
/// type, or else keep their own digits.
[[nodiscard]] Slot float_rows(Builder& builder, Node& node, std::int64_t cols, bool as_features);

}  // namespace voxlace::model
