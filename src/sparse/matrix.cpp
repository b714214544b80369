#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "core/arithmetic.h"
#include "core/fork.h"
#include "sparse/indices.h"
#include "voxlace/sparse.h"

namespace voxlace {

using sparse::Compressed;
using sparse::Format;
using sparse::Indices;

namespace {

/// A value that the first thread to ask makes for all.
template <class T>
class Lazy {
 public:
  template <class Make>
  const T& get(const Make& make) {
    const std::scoped_lock lock(mutex_);
    if (!value_) {
      T made = make();
      const ForkGuard guard;
      value_ = std::move(made);
    }
    return *value_;
  }

 private:
  ForkSafeMutex mutex_;
  std::optional<T> value_;
};

/// A CSR on the arrays of `rows`, with the index type and the faults of `origin`.
Indices as_csr(const Context& ctx, const Compressed& rows, const Indices& origin) {
  const DType dtype = origin.cols.dtype();
  return {.rows = sparse::as_indices(ctx, rows.indptr, dtype),
          .cols = sparse::as_indices(ctx, rows.indices, dtype),
          .shape = rows.shape,
          .faults = origin.faults};
}

/// `values` in the order of `rows`.
Array in_order_of(const Context& ctx, const Compressed& rows, const Array& values) {
  if (!rows.perm.defined()) return values;
  Array ordered = sparse::take_values(ctx, rows.perm, values);
  sparse::spoil(ctx, rows.faults, ordered);
  return ordered;
}

bool checks_now(const Context& ctx, Validate validate) {
  return validate == Validate::now || !ctx.device().is_cuda();
}

void check_one_pattern(const Indices& indices, std::string_view where) {
  if (indices.items())
    fail<ValueError>(where, "needs one pattern, but each item of this COO has its own");
}

/// How many entries of each item are not padding. Waits for the device.
std::vector<std::int64_t> stored_counts(const Context& ctx, const Indices& padded) {
  const std::int64_t height = padded.shape[0];
  const Array counts =
      padded.format == Format::csr ? padded.rows.slice(0, height, height + 1) : padded.active_nnz;
  return to_vector<std::int64_t>(ctx, sparse::as_indices(ctx, counts, DType::int64));
}

Indices resized(const Context& ctx, Indices indices, std::int64_t nnz) {
  if (indices.format == Format::coo) indices.rows = sparse::resize_entries(ctx, indices.rows, nnz);
  indices.cols = sparse::resize_entries(ctx, indices.cols, nnz);
  return indices;
}

}  // namespace

struct SparseMatrix::Pattern {
  Indices indices;
  std::array<Lazy<Compressed>, 2> compressed{};
  Lazy<Array> row_order{};
  Lazy<TransposeInfo> transpose_info{};
  Lazy<std::shared_ptr<Pattern>> transposed{};
  Lazy<std::shared_ptr<Pattern>> other_format{};

  explicit Pattern(Indices given) : indices(std::move(given)) {}
};

SparseMatrix::SparseMatrix(const Context& ctx, Indices indices, Array values, Validate validate)
    : values_(std::move(values)) {
  const Array faults = sparse::find_faults(ctx, indices);
  sparse::check_values(indices, values_);
  if (checks_now(ctx, validate)) {
    indices.rows_ascend = sparse::check_faults(ctx, faults);
  } else {
    indices.faults = faults;
  }
  pattern_ = std::make_shared<Pattern>(std::move(indices));
}

SparseMatrix::SparseMatrix(std::shared_ptr<Pattern> pattern, Array values)
    : pattern_(std::move(pattern)), values_(std::move(values)) {}

const Indices& SparseMatrix::pattern() const { return pattern_->indices; }

const Compressed& SparseMatrix::compressed(const Context& ctx, bool transposed) const {
  return pattern_->compressed[transposed ? 1 : 0].get([&] {
    Compressed rows = sparse::compress(ctx, pattern(), transposed);
    rows.plan = sparse::plan(ctx, rows);
    return rows;
  });
}

void SparseMatrix::check(const Context& ctx) const {
  if (pattern().faults.defined()) sparse::check_faults(ctx, pattern().faults);
}

Array SparseMatrix::todense(const Context& ctx) const {
  return sparse::densify(ctx, compressed(ctx, false), values_);
}

CSR SparseMatrix::tocsr(const Context& ctx) const {
  if (pattern().format == Format::csr) return CSR(*this);
  check_one_pattern(pattern(), "tocsr");
  const Compressed& rows = compressed(ctx, false);
  const auto make = [&] { return std::make_shared<Pattern>(as_csr(ctx, rows, pattern())); };
  return CSR({pattern_->other_format.get(make), in_order_of(ctx, rows, values_)});
}

COO SparseMatrix::tocoo(const Context& ctx) const {
  if (pattern().format == Format::coo) return COO(*this);
  const auto make = [&] { return std::make_shared<Pattern>(sparse::expand_rows(ctx, pattern())); };
  return COO({pattern_->other_format.get(make), values_});
}

const Array& SparseMatrix::row_order(const Context& ctx) const {
  check_one_pattern(pattern(), "row_order");
  return pattern_->row_order.get([&] {
    const Array order = sparse::row_order(ctx, compressed(ctx, false).indptr);
    return sparse::as_indices(ctx, order, pattern().cols.dtype());
  });
}

const TransposeInfo& SparseMatrix::transpose_info(const Context& ctx) const {
  check_one_pattern(pattern(), "transpose_info");
  return pattern_->transpose_info.get([&] {
    const Compressed& columns = compressed(ctx, true);
    const Indices csr = as_csr(ctx, columns, pattern());
    return TransposeInfo{csr.rows, csr.cols, sparse::row_order(ctx, csr.rows),
                         sparse::as_indices(ctx, columns.perm, csr.cols.dtype())};
  });
}

SparseMatrix SparseMatrix::from_dense(const Context& ctx, const Array& dense, Format format,
                                      const FromDenseOptions& options) {
  sparse::check_numbers(Checks(ctx, "fromdense"), "the matrix", dense);
  SparseMatrix matrix = from_mask(ctx, dense, format, options);
  matrix.values_ = sparse::values_at(ctx, matrix.compressed(ctx, false), dense);
  return matrix;
}

SparseMatrix SparseMatrix::from_mask(const Context& ctx, const Array& mask, Format format,
                                     const FromDenseOptions& options) {
  Indices indices = sparse::find_nonzeros(ctx, mask, format, options.nnz, options.index_dtype);
  if (checks_now(ctx, options.validate) || !options.nnz)
    sparse::check_faults(ctx, std::exchange(indices.faults, {}));
  return {std::make_shared<Pattern>(std::move(indices)), {}};
}

SparseMatrix SparseMatrix::revalued(Array values) const {
  sparse::check_values(pattern(), values);
  return {pattern_, std::move(values)};
}

SparseMatrix SparseMatrix::transposed(const Context& ctx) const {
  if (pattern().format == Format::csr) {
    const Compressed& columns = compressed(ctx, true);
    const auto make = [&] { return std::make_shared<Pattern>(as_csr(ctx, columns, pattern())); };
    return {pattern_->transposed.get(make), in_order_of(ctx, columns, values_)};
  }
  const auto swap_axes = [&] {
    Indices swapped = pattern();
    std::swap(swapped.rows, swapped.cols);
    swapped.shape = {shape()[1], shape()[0]};
    swapped.rows_ascend = false;
    return std::make_shared<Pattern>(std::move(swapped));
  };
  return {pattern_->transposed.get(swap_axes), values_};
}

SparseMatrix SparseMatrix::merged(const Context& ctx) const {
  check(ctx);
  const auto [padded, slots] = sparse::merge_duplicates(ctx, pattern());
  const std::int64_t count = slots.size();
  const Array flat = padded.items() ? packed(ctx, values_).reshaped({count}) : values_;
  const Array sums = sparse::sum_values(ctx, slots, flat, count).reshaped(values_.shape());
  const std::vector<std::int64_t> counts = stored_counts(ctx, padded);
  const std::int64_t most = counts.empty() ? 0 : std::ranges::max(counts);
  Indices indices = resized(ctx, padded, most);
  if (!indices.items()) indices.active_nnz = {};
  return {std::make_shared<Pattern>(std::move(indices)), sparse::resize_entries(ctx, sums, most)};
}

SparseMatrix SparseMatrix::padded(const Context& ctx, std::int64_t multiple) const {
  const Checks check(ctx, "pad_nnz");
  check.that(multiple >= 1, "multiple must be at least 1, but is ", multiple);
  check.row_count("multiple", multiple);
  const std::int64_t size = round_up(nnz(), multiple);
  if (size == nnz()) return *this;
  Indices indices = resized(ctx, pattern(), size);
  if (indices.format == Format::coo && !indices.active_nnz.defined())
    indices.active_nnz =
        sparse::full(ctx, {indices.items().value_or(1)}, nnz(), indices.rows.dtype());
  return {std::make_shared<Pattern>(std::move(indices)),
          sparse::resize_entries(ctx, values_, size)};
}

CSR::CSR(const Context& ctx, Array indptr, Array indices, Array values, const Shape& shape,
         Validate validate)
    : FormattedMatrix(ctx, {Format::csr, std::move(indptr), std::move(indices), shape},
                      std::move(values), validate) {}

CSR CSR::frommask(const Context& ctx, const Array& mask, DType dtype,
                  const FromDenseOptions& options) {
  const CSR matrix(from_mask(ctx, mask, Format::csr, options));
  Shape shape = mask.rank() == 3 ? Shape{mask.rows(), matrix.nnz()} : Shape{matrix.nnz()};
  CSR ones = matrix.with_values(sparse::full(ctx, shape, 1, dtype));
  sparse::spoil(ctx, ones.pattern().faults, ones.values());
  return ones;
}

COO::COO(const Context& ctx, Array rows, Array cols, Array values, const Shape& shape,
         Array active_nnz, Validate validate)
    : FormattedMatrix(ctx,
                      {Format::coo, std::move(rows), std::move(cols), shape, std::move(active_nnz)},
                      std::move(values), validate) {}

Array matmul(const Context& ctx, const SparseMatrix& a, const Array& x,
             const MatmulOptions& options) {
  return sparse::multiply(ctx, a.compressed(ctx, options.transpose), a.values(), x,
                          options.compute_dtype);
}

}  // namespace voxlace
