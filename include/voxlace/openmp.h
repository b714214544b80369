#pragma once

namespace voxlace {

/// After each loop, OpenMP's threads spin for milliseconds on the cores that an operator needs. A
/// thread that alternates the two can have its operators run on those threads instead.
///
/// This takes effect on Linux, where the process has loaded a runtime that has at least half of
/// `get_num_threads()`, and never in a forked child. It is off at first, and results do not depend
/// on it.
void prefer_openmp_threads(bool prefer);

}  // namespace voxlace
