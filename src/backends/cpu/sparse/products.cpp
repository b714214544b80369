#include "backends/cpu/sparse/products.h"

#include <algorithm>
#include <type_traits>
#include <vector>

#include "backends/cpu/scratch.h"
#include "backends/portable/sparse/products.h"
#include "core/parallel.h"

namespace voxlace::cpu {
namespace {

using portable::Batched;

/// Cuts the rows and entries, which count alike, into shares of even size. Only a row that is
/// longer than a share is split, and no cut depends on the number of threads.
template <class Index>
class Shares {
 public:
  Shares(const CompressedRows& pattern, std::int64_t depth)
      : indptr_(pattern.indptr.data<Index>()),
        indices_(pattern.indices.data<Index>()),
        rows_(pattern.rows()),
        size_(std::clamp<std::int64_t>((1 << 19) / depth, 1 << 10, 1 << 15)) {}

  [[nodiscard]] std::int64_t count() const { return ceil_div(rows_ + indptr_[rows_], size_); }

  Share<Index> operator[](std::int64_t share) const {
    return {indptr_, indices_, cut_at(share * size_), cut_at((share + 1) * size_)};
  }

 private:
  [[nodiscard]] Cut cut_at(std::int64_t steps) const {
    const std::int64_t row = portable::partition_point<std::int64_t>(
        0, rows_, [&](std::int64_t i) { return indptr_[i + 1] + i + 1 <= steps; });
    const bool is_long = row < rows_ && indptr_[row + 1] - indptr_[row] > size_;
    return {row, is_long ? steps - row : indptr_[row]};
  }

  const Index* indptr_;
  const Index* indices_;
  std::int64_t rows_;
  std::int64_t size_;
};

template <class T, class Index>
void multiply_plainly(const ShareProduct<T, Index>& p) {
  std::int64_t at = p.begin.entry;
  const auto sum_until = [&](std::int64_t end, T* __restrict sums) {
    std::fill_n(sums, p.depth, T{});
    for (; at < end; ++at) {
      const T value = p.values[at];
      const T* row = p.x + p.indices[at] * p.depth;
      for (std::int64_t col = 0; col < p.depth; ++col) sums[col] += value * row[col];
    }
  };
  for (std::int64_t row = p.begin.row; row < p.end.row; ++row)
    sum_until(p.indptr[row + 1], p.out + row * p.depth);
  if (at < p.end.entry) sum_until(p.end.entry, p.carry);
}

template <class T, class Index>
void sample_plainly(const ShareSamples<T, Index>& p) {
  for (std::int64_t row = p.begin.row, at = p.begin.entry; at < p.end.entry; ++at) {
    while (p.indptr[row + 1] <= at) ++row;
    T sum{};
    for (std::int64_t i = 0; i < p.depth; ++i)
      sum += p.x[row * p.depth + i] * p.y[p.indices[at] * p.depth + i];
    p.out[at] = sum;
  }
}

template <class T, class Index>
ShareKernels<T, Index> share_kernels() {
  if constexpr (std::is_floating_point_v<T> && std::is_same_v<Index, std::int32_t>) {
    return vector_share_kernels<T>();
  } else {
    return {multiply_plainly<T, Index>, sample_plainly<T, Index>};
  }
}

template <class T, class Index>
void multiply_shares(const Context& ctx, const CompressedRows& pattern, const Array& values,
                     const Array& x, const Array& out) {
  const std::int64_t depth = x.shape()[2];
  const Shares<Index> shares(pattern, depth);
  const std::int64_t tasks = out.rows() * shares.count();
  const Scratch<T> carries(ctx, tasks * depth);
  std::vector<T*> unfinished(static_cast<std::size_t>(tasks));
  const auto multiply = share_kernels<T, Index>().multiply;
  parallel_tasks(tasks, get_num_threads(), [&](std::int64_t task, int /*thread*/) {
    const std::int64_t item = task / shares.count();
    const Share<Index> share = shares[task % shares.count()];
    T* result = out.data<T>() + item * pattern.rows() * depth;
    multiply({share, Batched<T>(values)[item], Batched<T>(x)[item], depth, result,
              carries.data() + task * depth});
    if (share.end.entry > std::max<std::int64_t>(share.begin.entry, share.indptr[share.end.row]))
      unfinished[task] = result + share.end.row * depth;
  });
  for (std::int64_t task = 0; task < tasks; ++task) {
    if (unfinished[task] == nullptr) continue;
    for (std::int64_t col = 0; col < depth; ++col)
      unfinished[task][col] += carries.data()[task * depth + col];
  }
}

template <class T, class Index>
void sample_shares(const CompressedRows& pattern, const Array& x, const Array& y,
                   const Array& out) {
  const std::int64_t depth = x.shape()[2];
  const Shares<Index> shares(pattern, depth);
  const auto sample = share_kernels<T, Index>().sample;
  parallel_tasks(out.rows() * shares.count(), get_num_threads(), [&](std::int64_t task, int) {
    const std::int64_t item = task / shares.count();
    const Share<Index> share = shares[task % shares.count()];
    T* result = out.data<T>() + item * pattern.nnz();
    sample({share, Batched<T>(x)[item], Batched<T>(y)[item], depth, result});
    if (task % shares.count() + 1 == shares.count())
      std::fill(result + share.end.entry, result + pattern.nnz(), T{});
  });
}

/// A half type's float32 copy, which keeps a shared item shared.
Array widened(const Context& ctx, const Array& batch) {
  if (!is_half(batch.dtype())) return batch;
  if (batch.strides()[0] != 0) return packed(ctx, batch, DType::float32);
  const Array item = packed(ctx, batch.slice(0, 0, 1), DType::float32);
  Shape strides = item.strides();
  strides[0] = 0;
  return {item.address(), item.dtype(), batch.shape(), item.device(), item.owner(), strides};
}

/// Calls `body<T, Index>(sums)` with an array of the accumulator's type that ends up in `out`.
template <class Body>
void accumulate_into(const Context& ctx, const CompressedRows& pattern, const Array& out,
                     const Body& body) {
  const Array sums = is_half(out.dtype()) ? ctx.empty(out.shape(), DType::float32) : out;
  visit_among<float, double, Complex<float>, Complex<double>>(sums.dtype(), [&]<class T>() {
    visit_among<std::int32_t, std::int64_t>(
        pattern.indices.dtype(), [&]<class Index>() { body.template operator()<T, Index>(sums); });
  });
  if (is_half(out.dtype())) copy_into(ctx, sums, out);
}

struct Products final : ProductKernels {
  [[nodiscard]] Array plan(const Context& /*ctx*/,
                           const CompressedRows& /*pattern*/) const override {
    return {};
  }

  void multiply(const Context& ctx, const CompressedRows& pattern, const Array& values,
                const Array& x, const Array& out) const override {
    accumulate_into(ctx, pattern, out, [&]<class T, class Index>(const Array& sums) {
      multiply_shares<T, Index>(ctx, pattern, widened(ctx, values), widened(ctx, x), sums);
    });
  }

  void sample(const Context& ctx, const CompressedRows& pattern, const Array& x, const Array& y,
              const Array& out) const override {
    accumulate_into(ctx, pattern, out, [&]<class T, class Index>(const Array& sums) {
      sample_shares<T, Index>(pattern, widened(ctx, x), widened(ctx, y), sums);
    });
  }
};

}  // namespace

const ProductKernels& product_kernels() {
  static const Products kernels;
  return kernels;
}

}  // namespace voxlace::cpu
