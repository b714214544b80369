// A convolution, a batch norm, an addition and a ReLU as one kernel, for voxlace/torch/_fusion.py.
// A weight may be packed already, and a norm is its fields, its factors or None.

#include <nanobind/stl/pair.h>

#include <optional>
#include <utility>

#include "arguments.h"
#include "arrays.h"
#include "layers.h"

namespace voxlace::python {
namespace {

/// Reads its arguments now, and prepares them later, without the GIL.
class GivenWeight {
 public:
  GivenWeight(nb::handle weight, nb::handle bias) {
    if (nb::try_cast(weight, packed_, false) && packed_ != nullptr) return;
    taps_ = to_array(weight, "weight");
    bias_ = to_optional_array(bias, "bias");
  }

  [[nodiscard]] PackedWeight prepared(const Context& ctx, DType dtype) const {
    return packed_ != nullptr ? *packed_ : pack_weight(ctx, taps_, bias_, dtype);
  }

 private:
  const PackedWeight* packed_ = nullptr;
  Array taps_;
  Array bias_;
};

/// Likewise.
class GivenEpilogue {
 public:
  GivenEpilogue(nb::handle norm, nb::handle residual, bool relu)
      : steps_{to_optional_array(residual, "residual"), relu} {
    if (nb::isinstance<nb::tuple>(norm)) {
      norm_ = to_norm(nb::borrow<nb::tuple>(norm), to_array);
    } else if (!norm.is_none()) {
      steps_.norm = nb::cast<const Array&>(norm);
    }
  }

  [[nodiscard]] Epilogue prepared(const Context& ctx, DType dtype) const {
    if (!norm_) return steps_;
    return {steps_.residual, steps_.relu, norm_factors(ctx, *norm_, dtype)};
  }

 private:
  Epilogue steps_;
  std::optional<Norm> norm_;
};

/// A convolution that has been checked, and has its own copy of the weight, but has not run.
class DeferredLayer {
 public:
  DeferredLayer(KernelRelation relation, nb::handle feats, nb::handle weight, nb::handle bias)
      : relation_(std::move(relation)), input_(to_operand(feats, "feats")) {
    const GivenWeight given(weight, bias);
    input_.place.run([&](const Context& ctx) {
      weight_ = given.prepared(ctx, input_.array.dtype());
      allows_tf32_ = ctx.allows_tf32();
      check_convolution(ctx, relation_, input_.array, weight_);
    });
  }

  [[nodiscard]] std::pair<std::int64_t, std::int64_t> shape() const {
    return {relation_.n_out(), weight_.out_channels};
  }

  [[nodiscard]] nb::any run(nb::handle norm, nb::handle residual, bool relu) const {
    const GivenEpilogue steps(norm, residual, relu);
    return input_.place.run([&](const Context& ctx) {
      return convolve(ctx.with_tf32(allows_tf32_), relation_, input_.array, weight_,
                      steps.prepared(ctx, weight_.dtype));
    });
  }

 private:
  KernelRelation relation_;
  Operand input_;
  PackedWeight weight_;
  bool allows_tf32_ = false;
};

nb::any run_layer(const KernelRelation& relation, nb::handle feats, nb::handle weight,
                  nb::handle bias, nb::handle norm, bool relu) {
  const Operand input = to_operand(feats, "feats");
  const GivenWeight given(weight, bias);
  const GivenEpilogue steps(norm, nb::none(), relu);
  return input.place.run([&](const Context& ctx) {
    const PackedWeight packed = given.prepared(ctx, input.array.dtype());
    return convolve(ctx, relation, input.array, packed, steps.prepared(ctx, packed.dtype));
  });
}

nb::any run_epilogue(nb::handle feats, nb::handle norm, nb::handle residual, bool relu) {
  const Operand rows = to_operand(feats, "feats");
  const GivenEpilogue steps(norm, residual, relu);
  return rows.place.run([&](const Context& ctx) {
    return apply_epilogue(ctx, rows.array, steps.prepared(ctx, rows.array.dtype()));
  });
}

Array factors_of(const nb::tuple& given, nb::handle dtype) {
  const Norm norm = to_norm(given, to_array);
  const DType type = to_float_dtype(dtype, "dtype");
  Array factors;
  to_operand(given[4], "var").place.run([&](const Context& ctx) {
    factors = norm_factors(ctx, norm, type);
  });
  return factors;
}

void bind(nb::module_& module) {
  nb::class_<DeferredLayer>(module, "DeferredLayer")
      .def(nb::init<KernelRelation, nb::handle, nb::handle, nb::handle>(), "relation"_a, "feats"_a,
           "weight"_a.none(), "bias"_a.none())
      .def_prop_ro("shape", &DeferredLayer::shape)
      .def("run", &DeferredLayer::run, "norm"_a.none(), "residual"_a.none(), "relu"_a);
  module.def("run_layer", run_layer, "relation"_a, "feats"_a, "weight"_a.none(), "bias"_a.none(),
             "norm"_a.none(), "relu"_a);
  module.def("apply_epilogue", run_epilogue, "feats"_a, "norm"_a, "residual"_a.none(), "relu"_a);
  module.def("norm_factors", factors_of, "norm"_a, "dtype"_a);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
