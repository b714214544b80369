#include "backends/cpu/elementwise_microkernels.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "backends/cpu/instruction_sets.h"
#include "backends/portable/features.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/elementwise_microkernels.cpp"
#include <hwy/foreach_target.h>  // Includes this file again for each instruction set.
#include <hwy/highway.h>
// After Highway has chosen its instruction sets.
#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/lanes.h"

HWY_BEFORE_NAMESPACE();
namespace voxlace::cpu::HWY_NAMESPACE {
namespace {

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr std::int64_t kWidth = kLanesOf<Tag>;

HWY_INLINE Vector all(float value) { return hn::Set(Tag(), value); }

/// The last values take a vector too, so that a result does not depend on its position.
template <class From, class To, class Compute>
HWY_INLINE void map(const From* values, std::int64_t count, To* out, const Compute& compute) {
  const std::int64_t whole = count - count % kWidth;
  for (std::int64_t i = 0; i < whole; i += kWidth) {
    __builtin_prefetch(values + i + kTileValues);
    store(compute(load(Tag(), values + i)), Tag(), out + i);
  }
  if (whole == count) return;
  From rest[kWidth] = {};
  To results[kWidth];
  std::copy(values + whole, values + count, rest);
  store(compute(load(Tag(), rest)), Tag(), results);
  std::copy_n(results, count - whole, out + whole);
}

/// Covers `count` values with calls of `step(tag, position)`.
template <class Step>
HWY_INLINE void each_vector(std::int64_t count, const Step& step) {
  std::int64_t i = 0;
  for (; i + kWidth <= count; i += kWidth) step(Tag(), i);
  for (; i < count; ++i) step(hn::CappedTag<float, 1>(), i);
}

template <class From, class To>
HWY_INLINE void copy(const From* values, std::int64_t count, To* out) {
  map(values, count, out, [](Vector x) HWY_ATTR { return x; });
}

/// `compute` holds from `least` to `greatest`. Other values go to `exact`, one at a time.
template <class Exact, class Compute>
HWY_INLINE void map_within(float least, float greatest, const float* values, std::int64_t count,
                           float* out, const Exact& exact, const Compute& compute) {
  auto all_hold = hn::Eq(all(0), all(0));
  map(values, count, out, [&](Vector x) HWY_ATTR {
    const auto holds = hn::And(hn::Ge(x, all(least)), hn::Le(x, all(greatest)));
    all_hold = hn::And(all_hold, holds);
    return compute(hn::IfThenElseZero(holds, x));
  });
  if (hn::AllTrue(Tag(), all_hold)) return;
  for (std::int64_t i = 0; i < count; ++i) {
    if (!(values[i] >= least && values[i] <= greatest)) out[i] = exact(values[i]);
  }
}

/// The highest term comes first.
template <int Count>
HWY_INLINE Vector polynomial(const float (&terms)[Count], Vector x) {
  Vector sum = all(terms[0]);
#pragma GCC unroll 8
  for (int i = 1; i < Count; ++i) sum = hn::MulAdd(sum, x, all(terms[i]));
  return sum;
}

/// Up to this magnitude, the exponential and its inverse are normal numbers.
constexpr float kExpReach = 80;

/// Within kExpReach, to 2 units of the last place. It has half the steps of Highway's, which also
/// serves results that are not normal.
HWY_INLINE Vector exp(Vector x) {
  // The minimax quintic for a magnitude of up to log(2) / 2.
  constexpr float kTerms[] = {0.008290283F, 0.041898098F, 0.16667637F, 0.49999148F, 0.9999997F, 1};
  const Vector rounder = all(0x1.8p23F);  // Adding it leaves a whole number in the low bits.
  const Vector biased = hn::MulAdd(x, all(std::numbers::log2e_v<float>), rounder);
  const Vector twos = hn::Sub(biased, rounder);
  // log(2) in two parts, of which the first is short enough for an exact product.
  const Vector rest =
      hn::NegMulAdd(twos, all(1.4286068e-6F), hn::NegMulAdd(twos, all(0.693145751953125F), x));
  const hn::RebindToUnsigned<Tag> words;
  return hn::BitCast(Tag(), hn::Add(hn::BitCast(words, polynomial(kTerms, rest)),
                                    hn::ShiftLeft<23>(hn::BitCast(words, biased))));
}

/// numerator / (1 + exp(-x)), for x from -kExpReach up.
HWY_INLINE Vector logistic(Vector numerator, Vector x) {
  const Vector power = exp(hn::Neg(hn::Min(x, all(kExpReach))));
  return hn::Div(numerator, hn::Add(all(1), power));
}

/// Highway has none. This is the minimax quotient of two quintics in x², within 3 units of the last
/// place. From 4 on, erf rounds to 1.
HWY_INLINE Vector erf(Vector x) {
  constexpr float kAbove[] = {1.986781e-6F, 2.8456716e-4F, 3.8833816e-3F,
                              0.05310186F,  0.19354588F,   1.1283791F};
  constexpr float kBelow[] = {3.742023e-5F, 1.1855811e-3F, 0.015207325F,
                              0.11535034F,  0.50485814F,   1};
  const Vector square = hn::Mul(x, x);
  const Vector magnitude =
      hn::Div(hn::Mul(hn::Abs(x), polynomial(kAbove, square)), polynomial(kBelow, square));
  const auto is_one = hn::Or(hn::Ge(square, all(16)), hn::Gt(magnitude, all(1)));
  return hn::CopySignToAbs(hn::IfThenElse(is_one, all(1), magnitude), x);
}

/// Within half of kExpReach, to 3 units of the last place, in half the steps of Highway's.
HWY_INLINE Vector tanh(Vector x) {
  // Cephes's polynomial in x², for where the formula below would cancel.
  constexpr float kTerms[] = {-5.70498872745e-3F, 2.06390887954e-2F, -5.37397155531e-2F,
                              1.33314422036e-1F, -3.33332819422e-1F};
  const Vector size = hn::Abs(x);
  const Vector square = hn::Mul(x, x);
  const Vector near = hn::MulAdd(hn::Mul(polynomial(kTerms, square), square), size, size);
  const Vector far = hn::Sub(all(1), hn::Div(all(2), hn::Add(exp(hn::Add(size, size)), all(1))));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, all(0.625F)), near, far), x);
}

void activate(const Activation& activation, const float* values, std::int64_t count, float* out) {
  const auto everywhere = [&](const auto& compute) HWY_ATTR { map(values, count, out, compute); };
  const auto within = [&](float least, float greatest, const auto& compute) HWY_ATTR {
    const auto exact = [&](float x) {
      float lone[] = {x};
      portable::activate(activation, lone);
      return lone[0];
    };
    map_within(least, greatest, values, count, out, exact, compute);
  };
  switch (activation.kind) {
    case ActivationKind::none:
      return copy(values, count, out);
    case ActivationKind::relu:
      return everywhere([](Vector x) HWY_ATTR { return hn::IfThenZeroElse(hn::Lt(x, all(0)), x); });
    case ActivationKind::leaky_relu:
      return everywhere([slope = static_cast<float>(activation.slope)](Vector x) HWY_ATTR {
        return hn::IfThenElse(hn::Lt(x, all(0)), hn::Mul(x, all(slope)), x);
      });
    case ActivationKind::round:
      return everywhere([](Vector x) HWY_ATTR { return hn::Round(x); });
    case ActivationKind::gelu:
      return everywhere([](Vector x) HWY_ATTR {
        const Vector twice =
            hn::Add(all(1), erf(hn::Mul(x, all(std::numbers::sqrt2_v<float> / 2))));
        return hn::Mul(hn::Mul(x, all(0.5F)), twice);
      });
    case ActivationKind::sigmoid:
      return within(-kExpReach, HUGE_VALF, [](Vector x) HWY_ATTR { return logistic(all(1), x); });
    case ActivationKind::silu:
      return within(-kExpReach, HUGE_VALF, [](Vector x) HWY_ATTR { return logistic(x, x); });
    case ActivationKind::gelu_fast:
      return within(-kExpReach / 2, HUGE_VALF,
                    [](Vector x) HWY_ATTR { return logistic(x, hn::Mul(x, all(1.702F))); });
    case ActivationKind::gelu_tanh:
      return within(-9.5F, HUGE_VALF, [](Vector x) HWY_ATTR {
        const Vector cubic = hn::MulAdd(hn::Mul(x, x), hn::Mul(x, all(0.044715F)), x);
        return logistic(x, hn::Mul(cubic, all(1.5957691F)));
      });
    case ActivationKind::tanh:
      return within(-kExpReach / 2, kExpReach / 2, [](Vector x) HWY_ATTR { return tanh(x); });
    case ActivationKind::exp:
      return within(-kExpReach, kExpReach, [](Vector x) HWY_ATTR { return exp(x); });
    case ActivationKind::softplus: {
      const auto beta = static_cast<float>(activation.beta);
      const auto threshold = static_cast<float>(activation.threshold);
      const float reach = std::min(kExpReach / beta, FLT_MAX);
      return within(-reach, reach, [=](Vector x) HWY_ATTR {
        const Vector scaled = hn::Mul(x, all(beta));
        const Vector rest = hn::Log1p(Tag(), exp(hn::Neg(hn::Abs(scaled))));
        const Vector smooth =
            hn::Add(hn::IfThenElseZero(hn::Gt(scaled, all(0)), x), hn::Div(rest, all(beta)));
        return hn::IfThenElse(hn::Gt(scaled, all(threshold)), x, smooth);
      });
    }
  }
}

template <ActivationKind Kind>
void activate_as(const float* values, std::int64_t count, float* out) {
  activate({Kind}, values, count, out);
}

void erf_of(const float* values, std::int64_t count, float* out) {
  map(values, count, out, [](Vector x) HWY_ATTR { return erf(x); });
}

void log_of(const float* values, std::int64_t count, float* out) {
  map_within(
      FLT_MIN, FLT_MAX, values, count, out, [](float x) { return std::log(x); },
      [](Vector x) HWY_ATTR { return hn::Log(Tag(), x); });
}

void sin_of(const float* values, std::int64_t count, float* out) {
  map_within(
      -1000, 1000, values, count, out, [](float x) { return std::sin(x); },
      [](Vector x) HWY_ATTR { return hn::Sin(Tag(), x); });
}

void cos_of(const float* values, std::int64_t count, float* out) {
  map_within(
      -1000, 1000, values, count, out, [](float x) { return std::cos(x); },
      [](Vector x) HWY_ATTR { return hn::Cos(Tag(), x); });
}

VectorFunction find_vector_function(Function function) {
  switch (function) {
    case Function::exp:
      return activate_as<ActivationKind::exp>;
    case Function::tanh:
      return activate_as<ActivationKind::tanh>;
    case Function::sigmoid:
      return activate_as<ActivationKind::sigmoid>;
    case Function::erf:
      return erf_of;
    case Function::log:
      return log_of;
    case Function::sin:
      return sin_of;
    case Function::cos:
      return cos_of;
    default:
      return nullptr;
  }
}

void affine(const Affine terms, std::int64_t count, float* out) {
  const auto step = [&](auto tag, std::int64_t i) HWY_ATTR {
    auto value = load(tag, terms.values + i);
    if (terms.scale != nullptr) value = hn::Mul(value, load(tag, terms.scale + i));
    if (terms.shift != nullptr) value = hn::Add(value, load(tag, terms.shift + i));
    if (terms.residual != nullptr) value = hn::Add(value, load(tag, terms.residual + i));
    store(value, tag, out + i);
  };
  each_vector(count, step);
}

void fractions(const float* positions, const float* origins, const float* sizes, std::int64_t count,
               float* out) {
  const auto step = [&](auto tag, std::int64_t i) HWY_ATTR {
    const auto u =
        hn::Div(hn::Sub(load(tag, positions + i), load(tag, origins + i)), load(tag, sizes + i));
    store(hn::Sub(u, hn::Floor(u)), tag, out + i);
  };
  each_vector(count, step);
}

/// As `portable::combine_packs`.
void combine(BinaryOp op, const float* lhs, const float* rhs, std::int64_t count, float* out) {
  const auto each = [&](const auto& compute) HWY_ATTR {
    const auto step = [&](auto tag, std::int64_t i) HWY_ATTR {
      store(compute(load(tag, lhs + i), load(tag, rhs + i)), tag, out + i);
    };
    each_vector(count, step);
  };
  const auto unless_nan = [](auto stays, auto a, auto b) HWY_ATTR {
    return hn::IfThenElse(hn::Or(stays, hn::IsNaN(a)), a, b);
  };
  switch (op) {
    case BinaryOp::add:
      return each([](auto a, auto b) HWY_ATTR { return hn::Add(a, b); });
    case BinaryOp::sub:
      return each([](auto a, auto b) HWY_ATTR { return hn::Sub(a, b); });
    case BinaryOp::mul:
      return each([](auto a, auto b) HWY_ATTR { return hn::Mul(a, b); });
    case BinaryOp::maximum:
      return each([&](auto a, auto b) HWY_ATTR { return unless_nan(hn::Le(b, a), a, b); });
    case BinaryOp::minimum:
      return each([&](auto a, auto b) HWY_ATTR { return unless_nan(hn::Ge(b, a), a, b); });
  }
}

template <class Half>
HWY_INLINE void calculate(Function function, const HalfOperand<Half> lhs,
                          const HalfOperand<Half> rhs, std::int64_t count, Half* out) {
  const auto step = [&](auto tag, std::int64_t i) HWY_ATTR {
    const auto a = lhs.halves != nullptr ? load(tag, lhs.halves + i) : load(tag, lhs.floats + i);
    const auto b = rhs.halves != nullptr ? load(tag, rhs.halves + i) : load(tag, rhs.floats + i);
    store(function == Function::add   ? hn::Add(a, b)
          : function == Function::mul ? hn::Mul(a, b)
          : function == Function::sub ? hn::Sub(a, b)
                                      : hn::Div(a, b),
          tag, out + i);
  };
  each_vector(count, step);
}

void calculate_float16(Function function, HalfOperand<Float16> lhs, HalfOperand<Float16> rhs,
                       std::int64_t count, Float16* out) {
  calculate(function, lhs, rhs, count, out);
}

void calculate_bfloat16(Function function, HalfOperand<BFloat16> lhs, HalfOperand<BFloat16> rhs,
                        std::int64_t count, BFloat16* out) {
  calculate(function, lhs, rhs, count, out);
}

/// Only whole cache lines are streamed.
void stream(const std::uint8_t* source, std::size_t bytes, std::uint8_t* target) {
  const hn::ScalableTag<std::uint8_t> tag;
  const std::size_t first = std::min(-reinterpret_cast<std::uintptr_t>(target) % 64, bytes);
  const std::size_t last = bytes - (bytes - first) % 64;
  std::copy(source, source + first, target);
  for (std::size_t at = first; at < last; at += hn::Lanes(tag))
    hn::Stream(hn::LoadU(tag, source + at), tag, target + at);
  std::copy(source + last, source + bytes, target + last);
}

void widen_float16(const Float16* values, std::int64_t count, float* out) {
  copy(values, count, out);
}

void widen_bfloat16(const BFloat16* values, std::int64_t count, float* out) {
  copy(values, count, out);
}

void round_to_float16(const float* values, std::int64_t count, Float16* out) {
  copy(values, count, out);
}

void round_to_bfloat16(const float* values, std::int64_t count, BFloat16* out) {
  copy(values, count, out);
}

}  // namespace
}  // namespace voxlace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxlace::cpu {
namespace {

HWY_EXPORT(widen_float16);
HWY_EXPORT(widen_bfloat16);
HWY_EXPORT(round_to_float16);
HWY_EXPORT(round_to_bfloat16);
HWY_EXPORT(calculate_float16);
HWY_EXPORT(calculate_bfloat16);
HWY_EXPORT(affine);
HWY_EXPORT(stream);
HWY_EXPORT(fractions);
HWY_EXPORT(combine);
HWY_EXPORT(activate);
HWY_EXPORT(find_vector_function);

}  // namespace

void convert(const Float16* values, std::int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(widen_float16)(values, count, out);
}

void convert(const BFloat16* values, std::int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(widen_bfloat16)(values, count, out);
}

void convert(const float* values, std::int64_t count, Float16* out) {
  HWY_DYNAMIC_DISPATCH(round_to_float16)(values, count, out);
}

void convert(const float* values, std::int64_t count, BFloat16* out) {
  HWY_DYNAMIC_DISPATCH(round_to_bfloat16)(values, count, out);
}

void apply_arithmetic(Function function, HalfOperand<Float16> lhs, HalfOperand<Float16> rhs,
                      std::int64_t count, Float16* out) {
  HWY_DYNAMIC_DISPATCH(calculate_float16)(function, lhs, rhs, count, out);
}

void apply_arithmetic(Function function, HalfOperand<BFloat16> lhs, HalfOperand<BFloat16> rhs,
                      std::int64_t count, BFloat16* out) {
  HWY_DYNAMIC_DISPATCH(calculate_bfloat16)(function, lhs, rhs, count, out);
}

void apply_affine(const Affine& terms, std::int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(affine)(terms, count, out);
}

void stream_bytes(const void* source, std::size_t bytes, void* target) {
  HWY_DYNAMIC_DISPATCH(stream)
  (static_cast<const std::uint8_t*>(source), bytes, static_cast<std::uint8_t*>(target));
}

void end_streams() { hwy::FlushStream(); }

void find_fractions(const float* positions, const float* origins, const float* sizes,
                    std::int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(fractions)(positions, origins, sizes, count, out);
}

void apply_binary(BinaryOp op, const float* lhs, const float* rhs, std::int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(combine)(op, lhs, rhs, count, out);
}

void apply_activation(const Activation& activation, const float* values, std::int64_t count,
                      float* out) {
  HWY_DYNAMIC_DISPATCH(activate)(activation, values, count, out);
}

VectorFunction vector_function(Function function) {
  return HWY_DYNAMIC_DISPATCH(find_vector_function)(function);
}

}  // namespace voxlace::cpu
#endif
