#pragma once

#include <memory>

#include "core/fork.h"
#include "model/program.h"

namespace voxlace::model {

/// Throws unless every step can run without waiting for the device.
void check_replayable(const Program& program);

/// Runs a program with every input and new set padded to a fixed size, so that a GPU's work can be
/// recorded once and replayed in one launch. A frame that does not fit is run plainly, and its
/// sizes, with some to spare, are those of the next recording.
class Replayer {
 public:
  Replayer(const Program& program, const DeviceWeights& weights, DType dtype);
  ~Replayer();

  /// From the inputs' slots to the outputs'. Waits for the device. Threads take turns.
  void run(Frame& frame);

 private:
  class Recording;

  const Program& program_;
  const DeviceWeights& weights_;
  DType dtype_;
  ForkSafeMutex mutex_;
  Capacities capacities_;
  std::unique_ptr<Recording> recording_;
};

}  // namespace voxlace::model
