#include "arrays.h"

#include <utility>
#include <vector>

#include "arguments.h"
#include "voxlace/features.h"
#include "voxlace/openmp.h"

namespace voxlace::python {
namespace {

nb::any reshape(nb::handle array, const nb::tuple& sizes) {
  const Operand source = to_operand(array, "array");
  const Shape shape = to_shape(sizes);
  return source.place.run(
      [&](const Context& ctx) { return packed(ctx, source.array).reshaped(shape); });
}

nb::any empty_like(nb::handle array) {
  const Operand like = to_operand(array, "array");
  return like.place.run(
      [&](const Context& ctx) { return ctx.result(like.array.shape(), like.array.dtype()); });
}

nb::any concatenate(const nb::list& arrays) {
  std::vector<Array> parts;
  for (const nb::handle part : arrays) parts.push_back(to_array(part, "feats"));
  return to_operand(arrays[0], "feats").place.run([&](const Context& ctx) {
    return cat_channels(ctx, parts);
  });
}

void bind(nb::module_& module) {
  nb::class_<Place>(module, "Place", "A framework and a device.")
      .def_static(
          "of",
          [](nb::handle array, std::string_view name) {
            const Place place(Framework::of(array, name), to_layout(array, name).device());
            place.enter();
            return place;
          },
          "array"_a.none(), "name"_a)
      .def_prop_ro("is_cuda", [](const Place& self) { return self.device().is_cuda(); })
      .def("enter", &Place::enter)
      .def("copy", [](const Place& self, nb::handle array) {
        return self.copy_to_python(to_array(array, "array"));
      });
  module.def("reshape", reshape);
  module.def("empty_like", empty_like);
  module.def("cat_channels", concatenate);
}

const Subject subject(bind);

}  // namespace

Array copy_of(const Context& ctx, const Array& array) {
  Array copy = ctx.result(array.shape(), array.dtype());
  copy_into(ctx, array, copy);
  return copy;
}

bool& uses_reference() {
  thread_local bool chosen = false;
  return chosen;
}

Context Place::context() const {
  prefer_openmp_threads(framework_->uses_openmp());
  if (!device_.is_cuda() && uses_reference()) return Context::reference();
  if (!framework_->manages(device_)) return Context(device_);
  Context ctx = framework_->context(device_);
  void* earlier = std::exchange(last_stream_, ctx.stream()).value_or(ctx.stream());
  if (earlier != ctx.stream()) framework_->hand_over(earlier, ctx);
  return ctx;
}

void Place::enter() const {
  if (framework_->manages(device_)) static_cast<void>(context());
}

nb::any Place::to_python(const Array& array) const {
  return nb::steal<nb::any>(framework_->adopt(array).release());
}

nb::any Place::own_to_python(const Array& array) const {
  const bool is_own = array.owner().use_count() == 1 && array.is_packed();
  // A run on a GPU leaves sizes on the host.
  if (!array.device().is_cuda()) return to_python(is_own ? array : copy_of(Context(), array));
  return is_own && Framework::has_made(array) ? to_python(array) : copy_to_python(array);
}

nb::any Place::copy_to_python(const Array& array) const {
  return run([&](const Context& ctx) { return copy_of(ctx, array); });
}

nb::any Place::protected_to_python(const Array& array) const {
  const nb::object view = framework_->adopt_read_only(array);
  return view.is_none() ? copy_to_python(array) : nb::borrow<nb::any>(view);
}

Array to_array(nb::handle array, std::string_view name) {
  return Framework::of(array, name).borrow(array, name);
}

Array to_optional_array(nb::handle array, std::string_view name) {
  return array.is_none() ? Array() : to_array(array, name);
}

Array to_layout(nb::handle array, std::string_view name) {
  return Framework::of(array, name).layout_of(array, name);
}

Operand to_operand(nb::handle array, std::string_view name) {
  Framework& framework = Framework::of(array, name);
  Array view = framework.borrow(array, name);
  return {Place(framework, view.device(), view.dtype() == DType::float32), std::move(view)};
}

}  // namespace voxlace::python
