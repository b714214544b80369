#include "coords/set_state.h"

namespace voxlace {

std::shared_ptr<SetState> make_set_state() { return std::make_shared<SetState>(); }

SetState::~SetState() {
  for (const Name& name : names) {
    if (const auto registry = name.registry.lock()) registry->forget(name.id);
  }
}

}  // namespace voxlace
