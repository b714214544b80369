#pragma once

#include <cmath>
#include <cstdint>

#include "backends/portable/lattice.h"
#include "voxlace/voxelize.h"

namespace voxlace::portable {

/// Points in units of cells, each `span` voxels wide.
template <class Real>
struct GridPoints {
  const Real* positions;
  std::int64_t row_step;
  std::int64_t axis_step;
  int dims;
  ActiveRows active;
  Real voxel_size[kMaxDims] = {};
  Real origin[kMaxDims] = {};
  Real span[kMaxDims] = {1, 1, 1, 1};

  GridPoints(const Points& points, const VoxelGrid& grid, const PerAxis<double>& spans = {})
      : positions(points.positions.data<Real>()),
        row_step(points.positions.strides()[0]),
        axis_step(points.positions.strides()[1]),
        dims(grid.voxel_size.size()),
        active{points.active_rows.data<std::int32_t>(), points.positions.rows()} {
    for (int axis = 0; axis < dims; ++axis) {
      voxel_size[axis] = static_cast<Real>(grid.voxel_size[axis]);
      origin[axis] = static_cast<Real>(grid.origin[axis]);
      if (!spans.empty()) span[axis] = static_cast<Real>(spans[axis]);
    }
  }

  /// False for a point that is padding or not finite.
  VOXLACE_HD bool locate(std::int64_t point, Faults faults, Real (&u)[kMaxDims]) const {
    bool somewhere = point < active.count(faults);
    VOXLACE_UNROLL
    for (int axis = 0; axis < kMaxDims; ++axis) {
      u[axis] = 0;
      if (axis >= dims) continue;
      const Real position = positions[point * row_step + axis * axis_step];
      somewhere = somewhere && std::isfinite(position);
      u[axis] = (position - origin[axis]) / voxel_size[axis];
      // A second division, unlike a larger voxel, keeps a point in the parent of its own voxel.
      if (span[axis] != 1) u[axis] /= span[axis];
    }
    return somewhere;
  }
};

template <class Real>
struct CellsAroundPoints {
  GridPoints<Real> points;
  IntegerView batch_indices;
  Interpolation interpolation;
  Faults faults;
  CellRows cells;
  Real* weights;

  VOXLACE_HD void operator()(std::int64_t point) const {
    Real u[kMaxDims];
    const bool somewhere = points.locate(point, faults, u);
    const std::int64_t batch = batch_indices.data != nullptr ? batch_indices(point) : 0;
    const int corners = interpolation == Interpolation::linear ? 1 << points.dims : 1;
    const Real shift = interpolation == Interpolation::nearest ? 0.5 : 0;
    Real rests[kMaxDims] = {};
    std::int64_t floors[kMaxDims] = {};
    VOXLACE_UNROLL
    for (int axis = 0; axis < kMaxDims; ++axis) {
      if (axis >= points.dims) continue;
      const Real below = std::floor(u[axis] + shift);
      rests[axis] = u[axis] - below;
      floors[axis] = std::fabs(below) < Real{0x1p32} ? static_cast<std::int64_t>(below) : INT64_MIN;
    }
    for (int corner = 0; corner < corners; ++corner) {
      Cell cell{{static_cast<std::int32_t>(batch)}};
      Real weight = 1;
      bool fits = true;
      VOXLACE_UNROLL
      for (int axis = 0; axis < kMaxDims; ++axis) {
        const int step = (corner >> axis) & 1;
        weight *= step == 1 ? rests[axis] : 1 - rests[axis];
        const std::int64_t value = floors[axis] + step;
        fits = fits && fits_int32(value);
        cell.at[1 + axis] = static_cast<std::int32_t>(value);
      }
      const bool keep = somewhere && accept(batch, fits, faults, point);
      cells.store(point * corners + corner, keep ? cell : Cell::absent());
      if (weights != nullptr) weights[point * corners + corner] = keep ? weight : 0;
    }
  }
};

template <class Real>
struct VoxelFractions {
  GridPoints<Real> points;
  float* out;

  VOXLACE_HD void operator()(std::int64_t point) const {
    Real u[kMaxDims];
    const bool somewhere = points.locate(point, {}, u);
    VOXLACE_UNROLL
    for (int axis = 0; axis < kMaxDims; ++axis) {
      if (axis >= points.dims) continue;
      out[point * points.dims + axis] =
          somewhere ? static_cast<float>(u[axis] - std::floor(u[axis])) : 0;
    }
  }
};

}  // namespace voxlace::portable
