#pragma once

#include <array>
#include <vector>

#include "voxlace/context.h"

namespace voxlace::cli {

/// Every n-th point of a labelled cloud that comes in pieces: as many as a picture can show.
class ThinnedCloud {
 public:
  void add(const Array& positions, const Array& labels) {
    const Array wide = packed(Context(), positions, DType::float64);
    for (std::int64_t row = 0; row < wide.rows(); ++row) {
      if (labels_.size() == kMostPoints) drop_every_other();
      if (seen_++ % step_ != 0) continue;
      const double* const point = wide.data<double>() + 3 * row;
      positions_.push_back({point[0], point[1], point[2]});
      labels_.push_back(labels.data<std::int32_t>()[row]);
    }
  }

  /// Views, which last until the next `add`.
  [[nodiscard]] Array positions() const {
    return Array::borrow(reinterpret_cast<const double*>(positions_.data()),
                         {std::ssize(positions_), 3});
  }
  [[nodiscard]] Array labels() const {
    return Array::borrow(labels_.data(), {std::ssize(labels_)});
  }

 private:
  static constexpr std::size_t kMostPoints = std::size_t{1} << 22;

  void drop_every_other() {
    for (std::size_t i = 0; i < kMostPoints / 2; ++i) {
      positions_[i] = positions_[2 * i];
      labels_[i] = labels_[2 * i];
    }
    positions_.resize(kMostPoints / 2);
    labels_.resize(kMostPoints / 2);
    step_ *= 2;
  }

  std::vector<std::array<double, 3>> positions_;
  std::vector<std::int32_t> labels_;
  std::int64_t seen_ = 0;
  std::int64_t step_ = 1;
};

}  // namespace voxlace::cli
