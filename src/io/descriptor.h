#pragma once

#include <unistd.h>

#include <memory>

namespace voxlace::io {

/// Closes an open file's descriptor once the last copy of the result has gone.
[[nodiscard]] inline std::shared_ptr<const int> shared_descriptor(int descriptor) {
  return {new int(descriptor), [](const int* owned) {
            close(*owned);
            delete owned;
          }};
}

}  // namespace voxlace::io
