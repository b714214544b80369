#pragma once

#include "voxlace/layers.h"

namespace voxlace {

/// `apply_epilogue` for a caller that has no further use for `feats`, whose memory the residual
/// must not share. On a GPU and in the reference, packed `feats` are overwritten and returned.
[[nodiscard]] Array apply_epilogue_over(const Context& ctx, const Array& feats,
                                        const Epilogue& epilogue);

}  // namespace voxlace
