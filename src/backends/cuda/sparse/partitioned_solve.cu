// Each column of each system is a problem of its own. A thread turns eight rows into a span, and a
// block joins its spans; see elimination.cuh. A problem that fits a block is solved in one launch.
// A longer one is reduced to a span for each block, which are solved as a shorter problem, and then
// eliminated again with its cuts known: that is quicker than storing the rules.

#include <algorithm>
#include <bit>

#include "backends/cuda/access.cuh"
#include "backends/cuda/sparse/partitioned_solve.cuh"
#include "backends/cuda/sparse/span_tree.cuh"
#include "backends/portable/batched.h"
#include "core/arithmetic.h"

namespace voxlace::cuda {
namespace {

using portable::Batched;

constexpr int kThreads = 256;
constexpr int kThreadRows = 8;

template <class T>
using Joint = typename SpanTree<T, kThreads>::Node;

enum class Pass : std::uint8_t { reduce, solve, expand };

/// How the leaves of all problems are dealt out: a block has whole groups.
template <class T>
struct Level {
  Pass pass;
  int problems;
  /// For each problem.
  int leaves;
  int groups;
  int group_size;
  /// (problems, groups): each group's span after `reduce`, and its ends before `expand`.
  Joint<T>* joints;
  /// (problems,), written by `solve`.
  std::int32_t* doubts;
};

struct Place {
  int problem;
  int group;
  int leaf;
};

/// Problems run fastest, so that the columns of a system are read at about the same time.
template <class T>
__device__ Place place_of(const Level<T>& level, int block_leaves, int leaf) {
  const int shift = __ffs(level.group_size) - 1;
  const unsigned index = blockIdx.x * (block_leaves >> shift) + (leaf >> shift);
  const int group = index / level.problems;
  return {static_cast<int>(index % level.problems), group,
          (group << shift) + (leaf & (level.group_size - 1))};
}

/// From the leaves' spans to their ends. Returns false if the pass stops at the top.
template <class T, int Leaves>
__device__ bool climb_and_descend(const Level<T>& level, SpanTree<T, Leaves>& tree, T tolerance) {
  tree.join(level.group_size, tolerance);
  for (int first = threadIdx.x * level.group_size; first < Leaves;
       first += kThreads * level.group_size) {
    const Place place = place_of(level, Leaves, first);
    if (place.group >= level.groups) continue;
    auto& node = tree[first];
    Joint<T>* joint = level.joints + std::int64_t{place.problem} * level.groups + place.group;
    if (level.pass == Pass::reduce) {
      joint->span = node.span;
    } else if (level.pass == Pass::expand) {
      node.ends = {joint->ends.left, joint->ends.right};
    } else {
      Eliminator<T> eliminator{tolerance};
      const Span<T> span = node.span;
      eliminator.solve(span, node.ends.left, node.ends.right);
      level.doubts[place.problem] = eliminator.has_doubt;
    }
  }
  if (level.pass == Pass::reduce) return false;
  tree.split(level.group_size);
  return true;
}

/// Lower down, a long system has too many pivots to distrust every small one.
template <class T>
__device__ T tolerance_of(const Level<T>& level) {
  constexpr T kEpsilon = sizeof(T) == 4 ? 0x1p-23 : 0x1p-52;
  return level.pass == Pass::solve ? kEpsilon : 0;
}

template <class T>
struct Rows {
  static constexpr int kLeaves = kThreads;

  Batched<T> lower;
  Batched<T> diagonal;
  Batched<T> upper;
  const T* b;
  T* x;
  int m;
  int k;
  Level<T> level{};
};

/// Lets a warp read and write its threads' rows in the order in which they lie.
template <class T>
struct Turntable {
  T slots[kWarp * (kThreadRows + 1)];

  /// For value `i` of a lane, in memory order: the lane that owns it.
  __device__ static int owner(int i) { return (i * kWarp + threadIdx.x % kWarp) / kThreadRows; }
  __device__ T& in_memory_order(int i) {
    return slots[owner(i) * (kThreadRows + 1) + threadIdx.x % kThreadRows];
  }
  __device__ T& own(int i) { return slots[threadIdx.x % kWarp * (kThreadRows + 1) + i]; }

  template <bool ToOwners>
  __device__ void turn(T (&values)[kThreadRows]) {
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) (ToOwners ? in_memory_order(i) : own(i)) = values[i];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) values[i] = ToOwners ? own(i) : in_memory_order(i);
    __syncwarp();
  }
};

template <class T>
struct RowsMemory {
  SpanTree<T, kThreads> tree;
  Turntable<T> turntables[kThreads / kWarp];
};

/// A thread's first row. Rows from m on are padding, with the equation x = 0.
struct Run {
  int system;
  int column;
  int row;

  /// Of this lane's value `i` in memory order.
  template <class T>
  __device__ Run in_memory_order(int i) const {
    Run other = from_lane(*this, Turntable<T>::owner(i));
    other.row += threadIdx.x % kThreadRows;
    return other;
  }

  __device__ std::int64_t in_b(int m, int k) const {
    return (std::int64_t{system} * m + row) * k + column;
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 4 ? 4 : 2)
    eliminate_leaves(const __grid_constant__ Rows<T> rows) {
  extern __shared__ Words<4> shared[];
  auto& [tree, turntables] = *reinterpret_cast<RowsMemory<T>*>(shared);
  Turntable<T>& turntable = turntables[threadIdx.x / kWarp];
  const Level<T>& level = rows.level;
  const int m = rows.m;
  const Place place = place_of(level, kThreads, threadIdx.x);
  Run run{place.problem / rows.k, place.problem % rows.k,
          place.group < level.groups ? place.leaf * kThreadRows : m};
  await_earlier_kernels();

  T lower[kThreadRows], diagonal[kThreadRows], upper[kThreadRows], x[kThreadRows];
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) {
    const Run at = run.in_memory_order<T>(i);
    lower[i] = load_if(rows.lower[at.system] + at.row, at.row > 0 && at.row < m, T{0});
    diagonal[i] = load_if(rows.diagonal[at.system] + at.row, at.row < m, T{1});
    upper[i] = load_if(rows.upper[at.system] + at.row, at.row < m - 1, T{0});
    x[i] = load_if(rows.b + at.in_b(m, rows.k), at.row < m, T{0});
  }
  turntable.template turn<true>(lower);
  turntable.template turn<true>(diagonal);
  turntable.template turn<true>(upper);
  turntable.template turn<true>(x);

  const auto weight = [&](int i) { return fabs(lower[i]) + fabs(diagonal[i]) + fabs(upper[i]); };
  Eliminator<T> eliminator{tolerance_of(level)};
  Span<T> span{{{{lower[0], diagonal[0], upper[0], 0}, x[0], weight(0)},
                {{0, lower[1], diagonal[1], upper[1]}, x[1], weight(1)}}};
  Rule<T> rules[kThreadRows - 2];
#pragma unroll
  for (int i = 2; i < kThreadRows; ++i)
    rules[i - 2] = eliminator.extend(span, {{lower[i], diagonal[i], upper[i]}, x[i], weight(i)});
  tree[threadIdx.x].span = eliminator.with_doubt(span);
  if (!climb_and_descend(level, tree, eliminator.tolerance)) return;

  if (level.doubts[place.problem] != 0) run.row = m;
  auto [left, right] = tree[threadIdx.x].ends;
  x[0] = left.after;
  x[kThreadRows - 1] = right.before;
#pragma unroll
  for (int i = kThreadRows - 2; i > 0; --i) {
    x[i] = rules[i - 1](left, right);
    right = {x[i], right.before};
  }
  turntable.template turn<false>(x);
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) {
    const Run at = run.in_memory_order<T>(i);
    if (at.row < m) rows.x[at.in_b(m, rows.k)] = x[i];
  }
}

/// Leaves that are the groups of the level below.
template <class T>
struct Joints {
  static constexpr int kLeaves = 2 * kThreads;

  Joint<T>* below;
  Level<T> level{};
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    eliminate_joints(const __grid_constant__ Joints<T> joints) {
  constexpr int kLeaves = Joints<T>::kLeaves;
  extern __shared__ Words<4> shared[];
  auto& tree = *reinterpret_cast<SpanTree<T, kLeaves>*>(shared);
  const Level<T>& level = joints.level;
  const auto joint_of = [&](int leaf) {
    const Place place = place_of(level, kLeaves, leaf);
    const bool is_real = place.group < level.groups && place.leaf < level.leaves;
    return is_real ? joints.below + std::int64_t{place.problem} * level.leaves + place.leaf
                   : nullptr;
  };
  await_earlier_kernels();
#pragma unroll
  for (int leaf = threadIdx.x; leaf < kLeaves; leaf += kThreads) {
    const Joint<T>* joint = joint_of(leaf);
    tree[leaf].span =
        joint != nullptr ? joint->span : Span<T>{{{{0, 1, 0, 0}, 0, 1}, {{0, 0, 1, 0}, 0, 1}}};
  }
  if (!climb_and_descend(level, tree, tolerance_of(level))) return;
  for (int leaf = threadIdx.x; leaf < kLeaves; leaf += kThreads) {
    if (Joint<T>* joint = joint_of(leaf))
      joint->ends = {tree[leaf].ends.left, tree[leaf].ends.right};
  }
}

template <class T>
void run_pass(const Context& ctx, const Rows<T>& rows, unsigned blocks) {
  launch<eliminate_leaves<T>>(ctx, {blocks, kThreads, sizeof(RowsMemory<T>)}, rows);
}

template <class T>
void run_pass(const Context& ctx, const Joints<T>& joints, unsigned blocks) {
  launch<eliminate_joints<T>>(ctx, {blocks, kThreads, sizeof(SpanTree<T, Joints<T>::kLeaves>)},
                              joints);
}

template <class T, template <class> class Leaves>
void solve_level(const Context& ctx, Leaves<T> leaves, int count, const Array& doubts) {
  constexpr int kLeaves = Leaves<T>::kLeaves;
  Level<T>& level = leaves.level;
  level = Level<T>{.pass = Pass::solve,
                   .problems = static_cast<int>(doubts.size()),
                   .leaves = count,
                   .groups = static_cast<int>(ceil_div(count, kLeaves)),
                   .group_size = std::min<int>(std::bit_ceil<unsigned>(count), kLeaves),
                   .joints = nullptr,
                   .doubts = doubts.data<std::int32_t>()};
  const unsigned blocks = blocks_for(doubts.size() * level.groups, kLeaves / level.group_size);
  if (level.groups == 1) return run_pass(ctx, leaves, blocks);

  const Array joints = ctx.empty({doubts.size(), level.groups, sizeof(Joint<T>)}, DType::uint8);
  level.joints = static_cast<Joint<T>*>(joints.address());
  level.pass = Pass::reduce;
  run_pass(ctx, leaves, blocks);
  solve_level(ctx, Joints<T>{level.joints}, level.groups, doubts);
  level.pass = Pass::expand;
  run_pass(ctx, leaves, blocks);
}

}  // namespace

Array solve_in_parts(const Context& ctx, const TridiagonalSystems& systems, const Array& b,
                     const Array& x) {
  const Array doubts = ctx.empty({b.shape()[0], b.shape()[2]}, DType::int32);
  visit_among<float, double>(b.dtype(), [&]<class T>() {
    Rows<T> rows{Batched<T>(systems.lower),
                 Batched<T>(systems.diagonal),
                 Batched<T>(systems.upper),
                 b.data<T>(),
                 x.data<T>(),
                 static_cast<int>(b.shape()[1]),
                 static_cast<int>(b.shape()[2])};
    if (systems.is_transposed) {
      std::swap(rows.lower, rows.upper);
      --rows.lower.data;
      ++rows.upper.data;
    }
    solve_level(ctx, rows, static_cast<int>(ceil_div(rows.m, kThreadRows)), doubts);
  });
  return doubts;
}

}  // namespace voxlace::cuda
