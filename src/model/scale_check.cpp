#include "model/scale_check.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace voxlace::model {
namespace {

/// Fewer points or voxels than this may be a sample or a test pattern, and prove nothing.
constexpr std::int64_t kFewest = 2000;

/// Far fewer will do if half of them are spread over this many voxels, which is kilometres.
constexpr std::int64_t kFewestIfVast = 100;
constexpr std::int64_t kVast = 1 << 15;

/// Finer cells than these stay nearly as many as the voxels in a rightly scaled scan too.
constexpr int kLeastStride = 8;

/// At stride 16, scans from the ground have a share under 0.15, and aerial surveys of one point a
/// square metre 0.4. Scans in centimetres have 0.85 or more.
constexpr double kMostCoarseShare = 0.8;

/// Bounds on a cloud that may have collapsed, beyond which its voxels are not fetched.
constexpr std::int64_t kMostCollapsedVoxels = 4096;
constexpr std::int64_t kFewestPointsInVoxel = 8;

/// Two voxels along x and y, since a speck may lie across a boundary.
bool is_one_column(const Array& cells) {
  const std::int64_t width = cells.cols();
  for (std::int64_t axis = 1; axis < std::min<std::int64_t>(width, 3); ++axis) {
    std::int64_t least = INT32_MAX;
    std::int64_t greatest = INT32_MIN;
    for (std::int64_t row = 0; row < cells.rows(); ++row) {
      const std::int64_t cell = cells.data<std::int32_t>()[row * width + axis];
      least = std::min(least, cell);
      greatest = std::max(greatest, cell);
    }
    if (greatest - least > 1) return false;
  }
  return true;
}

/// The middle half is measured, which stray points do not widen.
bool is_vast(const Array& cells) {
  const std::int64_t width = cells.cols();
  std::vector<std::int64_t> along(cells.rows());
  for (std::int64_t axis = 1; axis < width; ++axis) {
    for (std::int64_t row = 0; row < cells.rows(); ++row) {
      along[row] = cells.data<std::int32_t>()[row * width + axis];
    }
    std::ranges::sort(along);
    if (along[3 * along.size() / 4] - along[along.size() / 4] > kVast) return true;
  }
  return false;
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail<ValueError>("model", "the cloud has no structure at the model's scale: ", parts...,
                   ". If it is not in metres, scale it, or give a file's unit with --units");
}

}  // namespace

void check_scale(const VoxelCounts& counts, const std::function<Array()>& cells) {
  const auto [points, voxels, coarse_share] = counts;
  if (coarse_share > kMostCoarseShare &&
      (voxels >= kFewest || (voxels >= kFewestIfVast && is_vast(cells())))) {
    refuse("its points are so far apart that even the coarsest cells are ",
           std::lround(100 * coarse_share), "% as many as its voxels");
  }
  // One voxel may be one point many times over, as a covered sensor reports.
  if (points >= kFewest && voxels > 1 && voxels <= kMostCollapsedVoxels &&
      points >= kFewestPointsInVoxel * voxels && is_one_column(cells())) {
    refuse("its ", points, " points span at most two voxels along x and y, as kilometres or ",
           "degrees would");
  }
}

void check_scale(const Context& ctx, std::int64_t points, const Array& coords, std::int64_t voxels,
                 std::int64_t coarse) {
  if (voxels == 0) return;
  check_scale({points, voxels, static_cast<double>(coarse) / static_cast<double>(voxels)},
              [&] { return to_host(ctx, coords.slice(0, 0, voxels)); });
}

void add_scale_check(Program& program) {
  const auto writer_of = [&](const Level& level) {
    return std::ranges::find_if(program.steps, [&](const Step& step) {
      return std::ranges::count(step.writes, level.cells) > 0;
    });
  };
  const auto coarseness = [](const Level& level) { return std::ranges::max(level.stride); };
  for (const Level& level : program.levels) {
    const int least = program.coarsest ? coarseness(*program.coarsest) + 1 : kLeastStride;
    if (coarseness(level) >= least && writer_of(level) != program.steps.end()) {
      program.coarsest = level;
    }
  }
  if (!program.coarsest) return;

  const Level level = *program.coarsest;
  program.info.coarsest_stride = level.stride;
  const auto check = [=](Frame& frame) {
    if (frame.capacities != nullptr) return;  // A replay has its counts only afterwards.
    const auto& voxels = frame.get<CoordinateSet>(level.voxels);
    check_scale(frame.ctx, frame.get<Points>(level.points).positions.rows(), voxels.coords(),
                voxels.rows(), frame.get<CoordinateSet>(level.cells).rows());
  };
  program.steps.insert(writer_of(level) + 1, {.kind = StepKind::cells,
                                              .reads = {level.points, level.voxels, level.cells},
                                              .writes = {program.slot_count++},
                                              .run = check,
                                              .is_replayable = true});
}

}  // namespace voxlace::model
