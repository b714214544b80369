#include "model/program.h"

namespace voxlace::model {
namespace {

template <class E>
[[noreturn]] void blame(const Step& step, const E& error) {
  if (step.origin.empty()) throw error;
  std::string_view message = error.what();
  if (constexpr std::string_view kOwn = "[model] "; message.starts_with(kOwn)) {
    message.remove_prefix(kOwn.size());
  }
  fail<E>("model", step.origin, ": ", message);
}

}  // namespace

void Step::run_on(Frame& frame) const {
  frame.arrays.origin = origin;
  frame.ctx = frame.ctx.with_results(gives_result);
  try {
    run(frame);
  } catch (const ValueError& error) {
    frame.arrays.settle();  // An earlier fault would be the cause.
    blame(*this, error);
  } catch (const TypeError& error) {
    blame(*this, error);
  }
}

Slots Program::saved_from(const Frame& frame) const {
  Slots saved(slot_count);
  for (const Step& step : backward) {
    for (const Slot slot : step.reads) saved[slot] = frame.slots[slot];
  }
  return saved;
}

}  // namespace voxlace::model
