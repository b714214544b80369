#pragma once

#include <vector>

#include "model/program.h"

namespace voxlace::model {

/// Rows that a frame's input has: of points, features or cells.
[[nodiscard]] std::int64_t rows_at(const Frame& frame, Slot slot);

/// Copies of a program's inputs, padded, at addresses that stay the same from frame to frame.
class StagedInputs {
 public:
  /// `example` has its inputs bound, and `capacities` has each of their slots.
  StagedInputs(const Context& ctx, const Program& program, const Frame& example,
               const Capacities& capacities);

  /// Copies the inputs that `given` has bound. Returns false if one is too long or of another form.
  [[nodiscard]] bool take(const Frame& given) const;

  /// Fills the inputs' slots with the copies. Does not wait.
  void bind(Frame& frame) const;

 private:
  struct Input {
    Slot slot;
    /// The arrays with a row for each point or cell; some may not be defined.
    std::vector<Array> rows;
    Array count;
    /// For a coordinate set.
    Axes stride;
    bool is_points;
  };

  std::vector<Input> inputs_;
};

}  // namespace voxlace::model
