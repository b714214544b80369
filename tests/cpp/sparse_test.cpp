#include "voxlace/sparse.h"

#include <algorithm>
#include <cmath>
#include <complex>

#include "support.h"
#include "voxlace/relation.h"

namespace voxlace::test {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsNan;
using Ints = std::vector<std::int32_t>;
using Floats = std::vector<float>;

/// [[5, 0, 2], [4, 0, 0]], out of order and with a duplicate.
COO example(const Context& ctx) {
  static const Ints rows{1, 0, 1, 0};
  static const Ints cols{0, 2, 0, 0};
  static const Floats values{1, 2, 3, 5};
  const auto placed = [&](const auto& all) {
    return to_device(ctx, Array::borrow(all.data(), {4}));
  };
  return {ctx, placed(rows), placed(cols), placed(values), {2, 3}};
}

TEST_P(EveryBackend, SparseEntriesNeedNotBeSortedOrDistinct) {
  const COO a = example(ctx());
  EXPECT_THAT(floats(a.todense(ctx())), ElementsAre(5, 0, 2, 4, 0, 0));
  EXPECT_THAT(floats(matmul(ctx(), a, array(Floats{1, 10, 100}))), ElementsAre(205, 4));
  for (const CSR& merged :
       {a.tocsr(ctx()).sum_duplicates(ctx()), a.sum_duplicates(ctx()).tocsr(ctx()),
        CSR::fromdense(ctx(), a.todense(ctx()))}) {
    EXPECT_THAT(ints(merged.indptr()), ElementsAre(0, 2, 3));
    EXPECT_THAT(ints(merged.indices()), ElementsAre(0, 2, 0));
    EXPECT_THAT(floats(merged.values()), ElementsAre(5, 2, 4));
  }
}

TEST_P(EveryBackend, SparseTransposeKeepsItsLastEntries) {
  const COO a = example(ctx()).sum_duplicates(ctx());
  const CSR transpose = a.tocsr(ctx()).T(ctx());
  EXPECT_EQ(transpose.shape(), (Shape{3, 2}));
  EXPECT_THAT(ints(transpose.indptr()), ElementsAre(0, 2, 2, 3));
  EXPECT_THAT(ints(transpose.indices()), ElementsAre(0, 1, 0));
  EXPECT_THAT(floats(transpose.values()), ElementsAre(5, 4, 2));
  EXPECT_EQ(transpose.pad_nnz(ctx(), 4).nnz(), 4);
  const Array x = array(Floats{1, 10});
  for (const Array& product :
       {matmul(ctx(), transpose.pad_nnz(ctx(), 4), x),
        matmul(ctx(), transpose.pad_nnz(ctx(), 4).tocoo(ctx()), x),
        matmul(ctx(), a.pad_nnz(ctx(), 4).T(ctx()), x), matmul(ctx(), a, x, {.transpose = true})}) {
    EXPECT_THAT(floats(product), ElementsAre(45, 0, 2));
  }
}

TEST_P(EveryBackend, SparseTranspositionIsKeptWithThePattern) {
  const CSR a(ctx(), array(Ints{0, 2, 4}), array(Ints{1, 3, 0, 1}), array(Floats{1, 2, 3, 4}),
              {2, 4});
  const TransposeInfo& info = a.transpose_info(ctx());
  EXPECT_THAT(ints(info.indptr), ElementsAre(0, 1, 3, 3, 4));
  EXPECT_THAT(ints(info.indices), ElementsAre(1, 0, 1, 0));
  EXPECT_THAT(ints(info.row_order), ElementsAre(1, 0, 3, 2));
  EXPECT_THAT(ints(info.perm), ElementsAre(2, 0, 3, 1));
  EXPECT_THAT(ints(a.row_order(ctx())), ElementsAre(0, 1));
  const CSR other = a.with_values(array(Floats{5, 6, 7, 8})).T(ctx());
  EXPECT_EQ(other.indices().address(), info.indices.address());
  EXPECT_THAT(floats(other.values()), ElementsAre(7, 5, 8, 6));
}

TEST_P(EveryBackend, SparseBadIndexIsNamedNowOrLater) {
  const auto make = [&](const Ints& indptr, const Ints& indices, Validate when = Validate::now) {
    return CSR(ctx(), array(indptr), array(indices), array(Floats{1, 2, 3}), {2, 3}, when);
  };
  EXPECT_THAT([&] { make({0, 2, 3}, {0, 3, 4}); }, Fails("indices[1] is 3"));
  EXPECT_THAT([&] { make({0, 2, 3}, {0, 1, -1}); }, Fails("indices[2] is -1"));
  EXPECT_THAT([&] { make({0, 4, 3}, {0, 1, 2}); }, Fails("indptr[1] is 4"));
  EXPECT_THAT([&] { make({0, 1, 4}, {0, 1, 2}); }, Fails("indptr[2] is 4"));
  const auto make_unchecked = [&] { return make({0, 2, 3}, {0, 1 << 30, 1}, Validate::later); };
  if (!ctx().device().is_cuda()) {
    EXPECT_THAT(make_unchecked, Fails("indices[1] is 1073741824"));
    return;
  }
  const CSR unchecked = make_unchecked();
  EXPECT_THAT(floats(unchecked.T(ctx()).values()), ElementsAre(IsNan(), IsNan(), IsNan()));
  EXPECT_THAT(floats(matmul(ctx(), unchecked, array(Floats{1, 1, 1}))),
              ElementsAre(IsNan(), IsNan()));
  EXPECT_THAT([&] { unchecked.T(ctx()).check(ctx()); }, Fails("indices[1] is 1073741824"));
}

TEST_P(EveryBackend, SparseProductShowsOnlyTheNansThatItReads) {
  const COO a = example(ctx());
  EXPECT_THAT(floats(matmul(ctx(), a, array(Floats{1, NAN, 100}))), ElementsAre(205, 4));
  EXPECT_THAT(floats(matmul(ctx(), a, array(Floats{1, 10, NAN}))), ElementsAre(IsNan(), 4));
  const CSR empty = CSR::fromdense(ctx(), ctx().zeros({2, 3}, DType::float32));
  static_cast<void>(array(Floats{NAN, NAN}));
  EXPECT_THAT(floats(matmul(ctx(), empty, array(Floats{1, 1, 1}))), ElementsAre(0, 0));
  EXPECT_THAT(ints(empty.indptr()), ElementsAre(0, 0, 0));
}

TEST_P(EveryBackend, SparseItemsMayHaveTheirOwnPatterns) {
  const Array dense = array(Floats{1, 0, 0, 2, 0, 3, 0, 0}, {2, 2, 2});
  const COO a = COO::fromdense(ctx(), dense, {.nnz = 3}).sum_duplicates(ctx());
  EXPECT_THAT(ints(a.active_nnz()), ElementsAre(2, 1));
  EXPECT_THAT(floats(matmul(ctx(), a, array(Floats{1, 10}))), ElementsAre(1, 20, 30, 0));
  EXPECT_THAT([&] { return CSR::fromdense(ctx(), dense); }, Fails("differ at (0, 0)"));
  EXPECT_THAT([&] { return COO::fromdense(ctx(), dense, {.nnz = 1}); }, Fails("overflow"));
}

TEST_P(EveryBackend, SparseAttentionAveragesWhatTheMaskAllows) {
  const CSR mask = CSR::frommask(ctx(), array(std::vector<std::uint8_t>{1, 0, 1, 1}, {2, 2}));
  EXPECT_THAT(floats(mask.values()), Each(1));
  const CSR scores = sddmm(ctx(), mask, column({5, 1}), column({0, std::log(3.0F)}));
  EXPECT_THAT(floats(matmul(ctx(), softmax(ctx(), scores), array(Floats{4, 8}))),
              ElementsAre(DoubleNear(4, 1e-6), DoubleNear(7, 1e-6)));
}

TEST_P(EveryBackend, SparseTransposeDoesNotConjugate) {
  using Number = std::complex<float>;
  const COO a(ctx(), array(Ints{0}), array(Ints{1}), array(std::vector{Number(1, 2)}), {1, 2});
  const Array product = matmul(ctx(), a, array(std::vector{3.0}), {.transpose = true});
  EXPECT_THAT(to_vector<std::complex<double>>(ctx(), product),
              ElementsAre(0.0, std::complex(3.0, 6.0)));
  EXPECT_THAT([&] { return floats(product); }, Fails<TypeError>("imaginary part"));
}

TEST_P(EveryBackend, SparseProductWithARelationSumsNeighbours) {
  const KernelCsr csr = build_submanifold_kernel_relation(ctx(), line({0, 1, 3})).to_csr(ctx());
  EXPECT_THAT(floats(matmul(ctx(), csr, column({1, 10, 100}))), ElementsAre(11, 11, 100));
}

struct CountingAllocator final : Allocator {
  std::shared_ptr<Allocator> source;
  std::size_t largest = 0;

  explicit CountingAllocator(Device device) : source(make_pool_allocator(device)) {}

  std::shared_ptr<void> allocate(const Context& ctx, std::size_t bytes) override {
    largest = std::max(largest, bytes);
    return source->allocate(ctx, bytes);
  }
};

TEST_P(FastBackend, SparseOperationsAllocateByRowsAndEntriesAlone) {
  constexpr std::int32_t kSize = 1'000'000;
  const auto allocator = std::make_shared<CountingAllocator>(ctx().device());
  const Context counted(ctx().device(), ctx().stream(), allocator);
  const COO coo(counted, array(Ints{kSize - 1, 7, 7}), array(Ints{3, kSize - 1, kSize - 1}),
                array(Floats{1, 2, 3}), {kSize, kSize});
  const Array ones = array(Floats(kSize, 1), {kSize, 1});
  const CSR csr = coo.sum_duplicates(counted).pad_nnz(counted, 8).tocsr(counted);
  EXPECT_EQ(ints(csr.transpose_info(counted).row_order)[1], kSize - 1);
  const CSR weights = softmax(counted, sddmm(counted, csr.sum_duplicates(counted), ones, ones));
  EXPECT_EQ(floats(matmul(counted, weights.T(counted).tocoo(counted), ones))[3], 1);
  EXPECT_LT(allocator->largest, 16U * kSize);
}

TEST_P(FastBackend, SparseKernelsAgreeWithTheReferenceOnSkewedRows) {
  std::mt19937 random(7);
  constexpr std::int64_t kRows = 700;
  constexpr std::int64_t kCols = 90;
  Ints indptr{0};
  for (int row = 0; row < kRows; ++row)
    indptr.push_back(indptr.back() + (row % 300 == 99 ? 3000 : static_cast<int>(random() % 12)));
  Ints indices(indptr.back() + 5, -1);
  std::generate_n(indices.begin(), indptr.back(), [&] { return random() % kCols; });

  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const std::int64_t k : {1, 3, 64, 72}) {
      const Array values = random_array(random, {2, std::ssize(indices)}, dtype);
      const Array x = random_array(random, {kRows, k}, dtype);
      const Array y = random_array(random, {2, kCols, k}, dtype);
      const auto results = [&](const Context& on) {
        const CSR a(on, to_device(on, Array::borrow(indptr.data(), {kRows + 1})),
                    to_device(on, Array::borrow(indices.data(), {std::ssize(indices)})),
                    to_device(on, values), {kRows, kCols});
        return std::vector{floats(matmul(on, a, to_device(on, y))),
                           floats(matmul(on, a, to_device(on, x), {.transpose = true})),
                           floats(sddmm(on, a, to_device(on, x), to_device(on, y)).values()),
                           floats(softmax(on, a).values())};
      };
      const auto actual = results(ctx());
      const auto expected = results(Context::reference());
      for (std::size_t i = 0; i < actual.size(); ++i) {
        EXPECT_LE(relative_error(actual[i], expected[i]), tolerance(dtype))
            << "result " << i << " in " << dtype << " with " << k << " columns";
      }
    }
  }
}

}  // namespace
}  // namespace voxlace::test
