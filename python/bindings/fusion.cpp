// A convolution, a batch norm, an addition and a ReLU as one kernel, for voxlace/torch/_fusion.py.
// Rows are a tensor or an `Unread`. A weight may be packed already, and a norm is its fields, its
// factors or None.

#include <optional>
#include <utility>

#include "arguments.h"
#include "layers.h"
#include "unread.h"

namespace voxlace::python {
namespace {

Unread* as_unread(nb::handle rows) {
  static const nb::handle type = nb::type<Unread>();
  return rows.type().is(type) ? nb::inst_ptr<Unread>(rows) : nullptr;
}

std::shared_ptr<Features> peek(nb::handle rows) {
  Unread* const unread = as_unread(rows);
  return unread != nullptr ? unread->peek() : std::make_shared<Features>(rows, false);
}

/// For a tensor that a step has just made.
Unread holding(nb::handle tensor, Habit habit) {
  return {std::make_shared<Features>(tensor, !requires_grad(tensor)), std::move(habit)};
}

/// A step in place gives its result to all the tensors that share `rows`.
nb::any result_of(Unread made, nb::handle rows, bool in_place) {
  if (!in_place) return nb::steal<nb::any>(nb::cast(std::move(made)).release());
  *as_unread(rows) = std::move(made);
  return nb::borrow<nb::any>(rows);
}

/// Reads its argument now, and prepares it later, without the GIL.
class GivenNorm {
 public:
  explicit GivenNorm(nb::handle norm) {
    if (nb::isinstance<nb::tuple>(norm)) {
      fields = to_norm(nb::borrow<nb::tuple>(norm), to_array);
    } else if (!norm.is_none()) {
      factors_ = nb::cast<const Array&>(norm);
    }
  }

  [[nodiscard]] Array factors(const Context& ctx, DType dtype) const {
    return fields ? norm_factors(ctx, *fields, dtype) : factors_;
  }

  std::optional<Norm> fields;

 private:
  Array factors_;
};

/// `habits` are those of the norm, if there is one. A ReLU ends the kernel.
Unread run_layer(const KernelRelation& relation, nb::handle rows, nb::handle weight,
                 nb::handle bias, nb::handle norm, bool relu, nb::handle habits) {
  const Habit habit = relu ? Habit() : Habit(habits, norm.is_none() ? Stage::layer : Stage::norm);
  Steps steps{.source = Loan::of(peek(rows), habit), .relu = relu};
  const Array& feats = steps.input().view();
  const PackedWeight* packed = nullptr;
  const bool is_packed = nb::try_cast(weight, packed, false) && packed != nullptr;
  const Array taps = is_packed ? Array() : to_array(weight, "weight");
  const Array shift = is_packed ? Array() : to_optional_array(bias, "bias");
  const GivenNorm given(norm);
  const bool may_borrow = !is_packed && !(habit.is_joined() && steps.may_wait());
  const auto prepared = [&](const Context& ctx) {
    if (is_packed) return *packed;
    return may_borrow ? borrow_weight(ctx, taps, shift, feats.dtype())
                      : pack_weight(ctx, taps, shift, feats.dtype());
  };
  steps.input().place().run([&](const Context& ctx) {
    steps.convolution = std::make_shared<Steps::Convolution>(
        Steps::Convolution{relation, prepared(ctx), ctx.allows_tf32(), may_borrow});
    check_convolution(ctx, relation, feats, steps.convolution->weight);
    steps.factors = given.factors(ctx, feats.dtype());
  });
  return {std::move(steps), habit};
}

Unread run_norm(nb::handle rows, nb::handle norm, bool relu, nb::handle habits) {
  const Habit habit = relu ? Habit() : Habit(habits, Stage::norm);
  Unread* const unread = as_unread(rows);
  std::optional<Steps> steps = unread != nullptr ? unread->join(Stage::norm) : std::nullopt;
  if (!steps) {
    steps = Steps{.source = Loan::of(unread != nullptr ? unread->finished() : peek(rows), habit)};
  }
  const Array& feats = steps->input().view();
  const Place place(steps->input().framework(), feats.device(), false);
  const GivenNorm given(norm);
  if (!steps->convolution && given.fields && !relu && !(habit.is_joined() && steps->may_wait())) {
    // One launch, where the factors would take another.
    ++lone_norms();
    const nb::any out =
        place.run([&](const Context& ctx) { return batch_norm(ctx, feats, *given.fields, {}); });
    return {std::make_shared<Features>(out, true), habit, steps->may_wait()};
  }
  place.run([&](const Context& ctx) { steps->factors = given.factors(ctx, feats.dtype()); });
  steps->relu = relu;
  return {std::move(*steps), habit};
}

/// Whether one kernel can add `other` to `unread`.
bool can_add(const Unread& unread, nb::handle other) {
  const Unread* const own = as_unread(other);
  if (own == nullptr && !other.type().is(torch().tensor_type)) return false;
  if (own == &unread || (own != nullptr ? own->requires_grad() : requires_grad(other)))
    return false;
  const std::shared_ptr<Features> like = unread.like();
  if (own == nullptr && !other.attr("dtype").is(like->tensor().attr("dtype"))) return false;
  const Array added = own != nullptr ? own->like()->view() : to_layout(other, "residual");
  return added.dtype() == like->view().dtype() && added.device() == like->view().device() &&
         (own != nullptr ? own->shape() : added.shape()) == unread.shape();
}

nb::any add(nb::handle lhs, nb::handle rhs, bool in_place) {
  const auto from_norm = [](nb::handle rows) {
    Unread* const unread = as_unread(rows);
    return unread != nullptr && unread->habit().is_of(Stage::norm) ? unread : nullptr;
  };
  Unread* const left = from_norm(lhs);
  Unread* const right = from_norm(rhs);
  // Of two that could take the sum, the left is mostly a block's body, and the right its shortcut.
  // Finishing the body frees its input, while that of the shortcut lives on anyway.
  const bool takes_right = right != nullptr && (left != nullptr ? right->may_wait() : !in_place);
  Unread* const taker = takes_right ? right : left;
  const nb::handle other = takes_right ? lhs : rhs;
  if (taker == nullptr || torch().is_watched().is(Py_True) || !can_add(*taker, other))
    return nb::borrow<nb::any>(Py_None);

  const Habit habit = taker->habit().of(Stage::sum);
  const std::shared_ptr<Features> added = peek(other);
  if (std::optional<Steps> steps = taker->join(Stage::sum)) {
    steps->residual = Loan::of(added, habit);
    return result_of({std::move(*steps), habit}, lhs, in_place);
  }
  const nb::any own = taker->finished()->tensor();
  const nb::any& second = takes_right ? own : added->tensor();
  const nb::object total = in_place ? left->writable().attr("add_")(second)
                                    : (takes_right ? added->tensor() : own) + second;
  return result_of(holding(total, habit), lhs, in_place);
}

// After a sum it may be put off too, until the next layer. By then the block has returned, and
// tensors that its callers held are free.
nb::any run_relu(nb::handle rows, bool in_place) {
  auto& unread = nb::cast<Unread&>(rows);
  if (unread.is_read() || unread.requires_grad()) return nb::borrow<nb::any>(Py_None);
  const Habit habit = unread.habit().is_of(Stage::sum) ? unread.habit().of(Stage::relu) : Habit();
  if (std::optional<Steps> steps = unread.join(Stage::relu)) {
    steps->relu = true;
    return result_of({std::move(*steps), habit}, rows, in_place);
  }
  const nb::object out =
      in_place ? unread.writable().attr("relu_")() : unread.finished()->tensor().attr("relu")();
  return result_of(holding(out, habit), rows, in_place);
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
  nb::class_<Unread>(module, "Unread", "It answers for its shape and type, as a tensor would.")
      .def(
          "__init__",
          [](Unread* self, nb::handle tensor, nb::handle habits) {
            new (self)
                Unread(holding(tensor, habits.is_none() ? Habit() : Habit(habits, Stage::layer)));
          },
          "tensor"_a, "habits"_a.none() = nb::none())
      .def("read", &Unread::read)
      .def("peek", [](Unread& self) { return self.peek()->tensor(); })
      .def_prop_ro("is_put_off", &Unread::is_put_off)
      .def_prop_ro("is_used", &Unread::is_used)
      .def_prop_ro("requires_grad", &Unread::requires_grad)
      .def_prop_ro("shape", [](const Unread& self) { return to_tuple(self.shape()); })
      .def_prop_ro("dtype", [](const Unread& self) {
        return nb::steal<nb::any>(nb::getattr(self.like()->tensor(), "dtype").release());
      });
  module.def("run_layer", run_layer, "relation"_a, "rows"_a, "weight"_a.none(), "bias"_a.none(),
             "norm"_a.none(), "relu"_a, "habits"_a);
  module.def("run_norm", run_norm, "rows"_a, "norm"_a, "relu"_a, "habits"_a);
  module.def("run_sum", add, "lhs"_a.none(), "rhs"_a.none(), "in_place"_a,
             "The sum if one of the two comes straight from a norm, and else None.");
  module.def("run_relu", run_relu, "rows"_a, "in_place"_a,
             "None for rows that have been read, or that take a gradient.");
  module.def("norm_factors", factors_of, "norm"_a, "dtype"_a);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
