#include "unread.h"

#include <chrono>
#include <thread>
#include <utility>

#include "arguments.h"
#include "voxlace/layers.h"

namespace voxlace::python {
namespace {

class ReferenceScope {
 public:
  explicit ReferenceScope(bool is_used) : was_used_(std::exchange(uses_reference(), is_used)) {}
  ~ReferenceScope() { uses_reference() = was_used_; }
  ReferenceScope(const ReferenceScope&) = delete;
  ReferenceScope& operator=(const ReferenceScope&) = delete;

 private:
  bool was_used_;
};

void bind(nb::module_& module) {
  nb::class_<Habits>(module, "Habits").def(nb::init<>());
  module.def("lend_torch", [](const nb::kwargs& given) {
    torch() = {given["tensor_type"],  given["is_watched"], given["is_inference_mode"],
               given["is_capturing"], given["run_as"],     given["wait"],
               given["copy"]};
  });
  module.def("count_lone_norms", [] { return lone_norms(); });
}

const Subject subject(bind);

}  // namespace

Torch& torch() {
  static auto& lent = *new Torch;
  return lent;
}

std::uint64_t& lone_norms() {
  static std::uint64_t count = 0;
  return count;
}

bool requires_grad(nb::handle tensor) { return tensor.attr("requires_grad").is(Py_True); }

const Array& Features::view() {
  if (!view_.defined()) view_ = to_array(tensor_, "feats");
  return view_;
}

Place Features::place() { return {framework(), view().device(), view().dtype() == DType::float32}; }

std::shared_ptr<Loan> Loan::of(std::shared_ptr<Features> features, Habit habit) {
  auto loan = std::make_shared<Loan>(Loan{std::move(features), std::move(habit)});
  if (!loan->features->may_lend()) return loan;
  std::erase_if(loan->features->loans, [](const auto& each) { return each.expired(); });
  loan->features->loans.push_back(loan);
  return loan;
}

Shape Steps::shape() const {
  if (!convolution) return input().view().shape();
  return {convolution->relation.n_out(), convolution->weight.out_channels};
}

bool Steps::may_wait() const {
  return input().may_lend() && (!residual || residual->features->may_lend());
}

std::shared_ptr<Features> Steps::run(bool may_overwrite) const {
  const Array& feats = input().view();
  const Epilogue steps{residual ? residual->features->view() : Array(), relu, factors};
  const Place place(input().framework(), feats.device(), false);
  if (!convolution) ++lone_norms();
  Array out;
  place.run([&](const Context& ctx) {
    if (convolution) {
      out = convolve(ctx.with_tf32(convolution->allows_tf32), convolution->relation, feats,
                     convolution->weight, steps);
    } else {
      out = (may_overwrite ? apply_epilogue_over : apply_epilogue)(ctx, feats, steps);
    }
  });
  const bool is_overwritten = may_overwrite && out.address() == feats.address();
  return std::make_shared<Features>(is_overwritten ? input().tensor() : place.to_python(out), true,
                                    out);
}

Unread::Setting Unread::Setting::beside(Features& features) {
  const Device device = features.view().device();
  return {torch().is_inference_mode().is(Py_True),
          device.is_cuda() ? features.framework().context(device).stream() : nullptr,
          uses_reference()};
}

Unread::Unread(std::shared_ptr<Features> features, Habit habit, bool may_wait)
    : features_(std::move(features)), habit_(std::move(habit)), may_wait_(may_wait) {
  if (habit_.is_of(Stage::relu)) setting_ = Setting::beside(*features_);
}

Unread::Unread(Steps&& steps, Habit habit) : habit_(std::move(habit)), may_wait_(steps.may_wait()) {
  const bool has_copies = !steps.convolution || !steps.convolution->is_borrowed;
  const bool waits = may_wait_ && habit_.is_joined() && has_copies;
  if (waits || habit_.is_of(Stage::relu)) setting_ = Setting::beside(steps.input());
  // A capture may well end with a ReLU. The default stream cannot be captured.
  const auto is_captured = [&] {
    return steps.relu && setting_.stream != nullptr && torch().is_capturing().is(Py_True);
  };
  if (waits && !is_captured()) {
    steps_ = std::move(steps);
  } else {
    features_ = steps.run();
  }
}

nb::any Unread::read() {
  settle();
  const nb::any tensor = writable();
  is_read_ = true;
  return tensor;
}

std::shared_ptr<Features> Unread::peek() {
  const bool is_expected = habit_.is_of(Stage::relu);
  if ((is_expected || steps_ || is_late_) && is_as_it_was()) {
    is_used_ = true;
    (is_expected ? habit_ : std::exchange(habit_, {})).note(is_expected);
    finish();
  } else {
    settle();
  }
  features_->is_shared = true;
  return finished();
}

std::optional<Steps> Unread::join(Stage stage) {
  if (!habit_.is_before(stage) || is_used_ || (steps_ && !is_as_it_was())) {
    static_cast<void>(peek());
    return std::nullopt;
  }
  is_used_ = true;
  habit_.note(true);
  return steps_;
}

std::shared_ptr<Features> Unread::finished() const {
  // Whoever has read a tensor may have given it other memory since.
  return is_read_ ? std::make_shared<Features>(features_->tensor(), false) : features_;
}

// Leaves them to the steps that may still read them, and goes on with a copy.
nb::any Unread::writable() {
  const std::shared_ptr<Features> earlier = features_;
  bool is_lent = false;
  for (const std::weak_ptr<Loan>& each : earlier->loans) {
    if (const std::shared_ptr<Loan> loan = each.lock()) {
      loan->habit.note(false);
      is_lent = true;
    }
  }
  if (is_lent) {
    const nb::object copy = torch().copy(earlier->tensor());
    // Else another thread has been quicker.
    if (features_ == earlier) features_ = std::make_shared<Features>(copy, true);
  }
  return features_->tensor();
}

bool Unread::requires_grad() const {
  return !steps_ && (is_read_ || !features_->may_lend()) &&
         python::requires_grad(features_->tensor());
}

Shape Unread::shape() const { return steps_ ? steps_->shape() : finished()->view().shape(); }

std::shared_ptr<Features> Unread::like() const {
  return steps_ ? steps_->source->features : finished();
}

void Unread::finish() {
  while (is_finishing_) {
    const nb::gil_scoped_release released;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  if (!steps_) return;
  const bool is_last_reader = steps_->source.use_count() == 1 &&
                              steps_->source->features.use_count() == 1 &&
                              !steps_->input().is_shared;
  const Steps steps = *steps_;
  const bool may_overwrite =
      is_last_reader && !steps.convolution &&
      steps.input().tensor().attr("is_inference")().is(Py_True) == setting_.is_inference;
  if (is_finishing_ || !steps_) return finish();  // PyTorch has let another thread in.
  is_finishing_ = true;
  try {
    features_ = steps.run(may_overwrite);
  } catch (...) {
    is_finishing_ = false;
    throw;
  }
  is_finishing_ = false;
  is_late_ = true;
  steps_.reset();
}

void Unread::settle() {
  is_used_ = true;
  std::exchange(habit_, {}).note(false);
  if (steps_) {
    const auto finish_as_then = [this] {
      const ReferenceScope scope(setting_.is_reference);
      finish();
    };
    torch().run_as(nb::cpp_function(finish_as_then), like()->tensor(), setting_.is_inference,
                   reinterpret_cast<std::uintptr_t>(setting_.stream));
  }
  // The user may have ordered other streams after the layer already.
  if (is_late_) torch().wait(features_->tensor());
  is_late_ = false;
}

}  // namespace voxlace::python
