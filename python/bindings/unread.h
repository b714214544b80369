#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "arrays.h"
#include "voxlace/convolution.h"

// PyTorch features that nobody has had in hand, and that later steps may therefore still join.
//
// Fused steps give the bits of separate ones, so nothing here changes a result. A step is put off
// only if the next one joined it the last time, and only if all that it reads is a copy or unread.
// All of this needs the GIL.

namespace voxlace::python {

/// What voxlace/torch/_unread.py lends, since the module does not link PyTorch.
struct Torch {
  nb::object tensor_type, is_watched, is_inference_mode, is_capturing, run_as, wait, copy;
};
[[nodiscard]] Torch& torch();

/// The stages of one kernel, in their order.
enum class Stage : std::uint8_t { layer, norm, sum, relu };

/// For a module, and for the stages after it: whether each result went to a later stage and nowhere
/// else. For a ReLU, that is any layer. Empty before the first has gone.
struct Habits {
  std::array<std::optional<bool>, 4> are_joined;
};

/// One of them, or none.
class Habit {
 public:
  Habit() = default;
  Habit(nb::handle habits, Stage stage)
      : owner_(nb::borrow(habits)), all_(&nb::cast<Habits&>(habits)), stage_(stage) {}

  [[nodiscard]] bool is_of(Stage stage) const { return all_ != nullptr && stage_ == stage; }
  [[nodiscard]] bool is_before(Stage stage) const { return all_ != nullptr && stage_ < stage; }
  [[nodiscard]] bool is_joined() const { return all_ != nullptr && own().value_or(false); }
  [[nodiscard]] bool may_be_joined() const { return all_ != nullptr && own().value_or(true); }
  [[nodiscard]] Habit of(Stage stage) const { return {owner_, stage}; }

  void note(bool was_joined) const {
    if (all_ != nullptr) own() = was_joined && own().value_or(true);
  }

 private:
  [[nodiscard]] std::optional<bool>& own() const {
    return all_->are_joined[static_cast<std::size_t>(stage_)];
  }

  nb::object owner_;
  Habits* all_ = nullptr;
  Stage stage_ = Stage::layer;
};

struct Loan;

/// A finished tensor.
class Features {
 public:
  /// `view` may be left for later.
  Features(nb::handle tensor, bool may_lend, Array view = {})
      : tensor_(nb::borrow<nb::any>(tensor)), view_(std::move(view)), may_lend_(may_lend) {}

  [[nodiscard]] const nb::any& tensor() const { return tensor_; }
  [[nodiscard]] const Array& view();
  [[nodiscard]] Framework& framework() const { return Framework::of(tensor_, "feats"); }
  [[nodiscard]] Place place();
  /// Whether it is unread and takes no gradient.
  [[nodiscard]] bool may_lend() const { return may_lend_; }

  std::vector<std::weak_ptr<Loan>> loans;
  /// Whether it went anywhere but to its next stage.
  bool is_shared = false;

 private:
  nb::any tensor_;
  Array view_;
  bool may_lend_;
};

/// Lives for as long as steps that may yet read the features. `habit` is why they were put off.
struct Loan {
  [[nodiscard]] static std::shared_ptr<Loan> of(std::shared_ptr<Features> features, Habit habit);

  std::shared_ptr<Features> features;
  Habit habit;
};

/// The work of one kernel. To be put off, it needs its own copy of every parameter.
struct Steps {
  struct Convolution {
    KernelRelation relation;
    PackedWeight weight;
    bool allows_tf32 = false;
    bool is_borrowed = false;
  };

  /// The result has the type and the device of these.
  [[nodiscard]] Features& input() const { return *source->features; }
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] bool may_wait() const;
  [[nodiscard]] std::shared_ptr<Features> run(bool may_overwrite = false) const;

  std::shared_ptr<Loan> source{};
  std::shared_ptr<const Convolution> convolution{};
  Array factors{};
  std::shared_ptr<Loan> residual{};
  bool relu = false;
};

/// How often steps have run without a convolution.
[[nodiscard]] std::uint64_t& lone_norms();

/// Sparse tensors that share their features share one of these.
class Unread {
 public:
  Unread(std::shared_ptr<Features> features, Habit habit, bool may_wait = false);
  /// Runs them now, unless more is likely to join them.
  Unread(Steps&& steps, Habit habit);

  /// The features, for someone who may keep them or write to them.
  [[nodiscard]] nb::any read();
  /// The features, for a step that only reads them. It does so now, or takes a loan.
  [[nodiscard]] std::shared_ptr<Features> peek();
  /// What a step of that stage starts from: the steps so far, or else none and `finished`.
  [[nodiscard]] std::optional<Steps> join(Stage stage);
  [[nodiscard]] std::shared_ptr<Features> finished() const;
  /// The finished features, which a step is about to overwrite.
  [[nodiscard]] nb::any writable();

  [[nodiscard]] const Habit& habit() const { return habit_; }
  [[nodiscard]] bool is_put_off() const { return steps_.has_value(); }
  /// Whether it is put off, or will be in the next call if it is joined in this one.
  [[nodiscard]] bool may_wait() const { return may_wait_ && habit_.may_be_joined(); }
  [[nodiscard]] bool is_read() const { return is_read_; }
  [[nodiscard]] bool is_used() const { return is_used_; }
  [[nodiscard]] bool requires_grad() const;
  [[nodiscard]] Shape shape() const;
  /// Features of the result's type and device.
  [[nodiscard]] std::shared_ptr<Features> like() const;

 private:
  /// What a step that runs later must find as it was.
  struct Setting {
    [[nodiscard]] static Setting beside(Features& features);
    bool operator==(const Setting&) const = default;

    bool is_inference = false;
    void* stream = nullptr;
    bool is_reference = false;
  };

  [[nodiscard]] bool is_as_it_was() const { return setting_ == Setting::beside(*like()); }
  void finish();
  /// Finishes them for a reader on any stream.
  void settle();

  /// Either these or `steps_` are there.
  std::shared_ptr<Features> features_;
  std::optional<Steps> steps_;
  Habit habit_;
  Setting setting_;
  bool may_wait_;
  bool is_read_ = false;
  bool is_used_ = false;
  bool is_finishing_ = false;
  /// The kernel was queued after the layer's call, and the host has not waited for it.
  bool is_late_ = false;
};

/// Whether a tensor takes a gradient.
[[nodiscard]] bool requires_grad(nb::handle tensor);

}  // namespace voxlace::python
