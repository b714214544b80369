#pragma once

#include "voxlace/context.h"

namespace voxlace::cuda {

/// Copies a few words between the host and a GPU, sooner than the driver would. Going to the GPU
/// they wait for nothing. Returns false, having done nothing, for larger arrays.
[[nodiscard]] bool send_by_mail(const Context& ctx, const Array& source, const Array& target);

}  // namespace voxlace::cuda
