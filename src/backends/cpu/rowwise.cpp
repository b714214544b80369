#include "backends/portable/rowwise.h"

#include "backends/cpu/kernels.h"
#include "backends/host/executor.h"

namespace voxlace::cpu {
namespace {

using Executor = host::Executor<false>;

/// A loop compiles to vectors only if its operator is a constant.
template <BinaryOp Op, BinaryOp... Others>
void combine_as_constant(const Context& ctx, BinaryOp op, const Array& lhs, const Array& rhs,
                         const Array& out) {
  if constexpr (sizeof...(Others) > 0) {
    if (op != Op) return combine_as_constant<Others...>(ctx, op, lhs, rhs, out);
  }
  visit_float(out.dtype(), [&]<class T>() {
    Executor::for_each(ctx, out.size(),
                       [left = lhs.data<T>(), right = rhs.data<T>(), result = out.data<T>()](
                           std::int64_t at) { portable::Combine<T>{Op, left, right, result}(at); });
  });
}

struct Rowwise final : portable::Rowwise<Executor> {
  void combine(const Context& ctx, BinaryOp op, const Array& lhs, const Array& rhs,
               const Array& out) const override {
    using enum BinaryOp;
    combine_as_constant<add, sub, mul, maximum, minimum>(ctx, op, lhs, rhs, out);
  }
};

}  // namespace

const RowwiseKernels& rowwise_kernels() {
  static const Rowwise kernels;
  return kernels;
}

}  // namespace voxlace::cpu
