#pragma once

#include "voxlace/io.h"

namespace voxlace::io {

/// Throws unless the cloud is as `PointCloud` describes it.
void check_cloud(const PointCloud& cloud, std::string_view where);

/// The cloud with a result of shape (N,) as the field `name`, or (N, C) as `name`_0, `name`_1, ...
[[nodiscard]] PointCloud with_result(PointCloud cloud, const Array& result, std::string_view name);

}  // namespace voxlace::io
