#include "voxlace/norm_training.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "arguments.h"
#include "arrays.h"

namespace voxlace::python {
namespace {

NormTraining to_norm(nb::handle weight, nb::handle bias, nb::handle eps, bool relu) {
  return {.weight = to_optional_array(weight, "weight"),
          .bias = to_optional_array(bias, "bias"),
          .eps = to_real(eps, "eps"),
          .relu = relu};
}

/// `running` is the mean, the variance, the count of batches and the momentum.
std::pair<nb::any, Array> train(const CoordinateSet* padded, nb::handle feats, nb::handle weight,
                                nb::handle bias, nb::handle eps, bool relu,
                                const nb::tuple& running) {
  const Operand rows = to_operand(feats, "feats");
  NormTraining norm = to_norm(weight, bias, eps, relu);
  const RunningStatistics statistics{
      to_optional_array(running[0], "mean"), to_optional_array(running[1], "var"),
      to_optional_array(running[2], "batches"), to_real(running[3], "momentum")};
  const TrainedNorm result = rows.place.run([&](const Context& ctx) {
    if (padded != nullptr) norm.active_rows = padded->active_rows(ctx);
    return train_batch_norm(ctx, rows.array, norm, statistics);
  });
  return {rows.place.to_python(result.out), result.factors};
}

std::tuple<nb::any, nb::any, nb::any> grads(const CoordinateSet* padded, nb::handle feats,
                                            nb::handle weight, nb::handle bias, nb::handle eps,
                                            bool relu, const Array& factors, nb::handle grad) {
  const Operand output = to_operand(grad, "grad");
  const Array rows = to_array(feats, "feats");
  NormTraining norm = to_norm(weight, bias, eps, relu);
  const NormGrads result = output.place.run([&](const Context& ctx) {
    if (padded != nullptr) norm.active_rows = padded->active_rows(ctx);
    return batch_norm_grads(ctx, rows, norm, factors, output.array);
  });
  const auto or_none = [&](const Array& array) {
    return array.defined() ? output.place.to_python(array) : nb::borrow<nb::any>(nb::none());
  };
  return {or_none(result.feats), or_none(result.weight), or_none(result.bias)};
}

void bind(nb::module_& module) {
  module.def("train_batch_norm", train, "padded"_a.none(), "feats"_a, "weight"_a.none(),
             "bias"_a.none(), "eps"_a.none(), "relu"_a, "running"_a);
  module.def("batch_norm_grads", grads, "padded"_a.none(), "feats"_a, "weight"_a.none(),
             "bias"_a.none(), "eps"_a.none(), "relu"_a, "factors"_a, "grad"_a);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
