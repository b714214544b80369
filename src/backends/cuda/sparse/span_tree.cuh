#pragma once

#include "backends/cuda/runtime.cuh"
#include "backends/cuda/sparse/elimination.cuh"

namespace voxlace::cuda {

/// A block's spans in shared memory, in groups of a power of two that each join into one.
template <class T, int Leaves>
struct SpanTree {
  struct Ends {
    Cut<T> left;
    Cut<T> right;
  };

  /// For the span that starts at one leaf. Once that is joined to its left neighbour, it holds the
  /// rules for its left cut; on the way down, the values of both cuts.
  union Node {
    Span<T> span;
    Rule<T> rules[2];
    Ends ends;
    T odd_size[13];
  };

  Node nodes[Leaves + Leaves / kWarp];

  /// Spaced so that no step between leaves makes banks collide.
  __device__ Node& operator[](int leaf) { return nodes[leaf + leaf / kWarp]; }

  /// Leaves each group's span in its first node. Doubt travels up as a weight of NaN.
  __device__ void join(int group_size, T tolerance) {
    for (int step = 1; step < group_size; step *= 2) {
      __syncthreads();
      const int first = 2 * step * threadIdx.x;
      if (first >= Leaves) continue;
      Eliminator<T> eliminator{tolerance};
      Rule<T> rules[2];
      const Span<T> joined =
          eliminator.join((*this)[first].span, (*this)[first + step].span, rules);
      (*this)[first].span = eliminator.with_doubt(joined);
      (*this)[first + step].rules[0] = rules[0];
      (*this)[first + step].rules[1] = rules[1];
    }
    __syncthreads();
  }

  /// From the ends of each group to those of each leaf.
  __device__ void split(int group_size) {
    for (int step = group_size / 2; step > 0; step /= 2) {
      __syncthreads();
      const int first = 2 * step * threadIdx.x;
      if (first >= Leaves) continue;
      const auto [left, right] = (*this)[first].ends;
      Node& second = (*this)[first + step];
      const Cut<T> middle{second.rules[0](left, right), second.rules[1](left, right)};
      (*this)[first].ends.right = middle;
      second.ends = {middle, right};
    }
    __syncthreads();
  }
};

}  // namespace voxlace::cuda
