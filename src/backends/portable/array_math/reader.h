#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/portable/array_math/scalars.h"
#include "backends/portable/copy.h"
#include "backends/portable/packs.h"

namespace voxlace::portable {

/// Reads an array of any strides and type as values of `T`, up to `Tile` at a time, in the order in
/// which a packed array holds them.
template <class T, int Tile>
class Reader {
 public:
  /// `like` is packed, and has the array's shape.
  void open(const Array& array, const Array& like) {
    const CopyShape merged(array, like);
    data_ = array.address();
    dtype_ = array.dtype();
    rank_ = std::max(merged.rank, 1);
    for (int axis = 0; axis < rank_; ++axis) {
      extents_[axis] = static_cast<std::uint32_t>(merged.axes[axis].extent);
      strides_[axis] = merged.axes[axis].source_step;
    }
    is_direct_ = dtype_ == dtype_of<T>() && rank_ == 1 && strides_[0] == 1;
    plan_runs();
    if (!array.device().is_cuda() && rank_ == 1 && (extents_[0] == 1 || strides_[0] == 0)) {
      gather_any(0, 1, &constant_);
      data_ = nullptr;
    }
  }

  /// The values from `first` on: where they lie if they can be, else in `buffer`.
  VOXLACE_HD const T* read(std::uint32_t first, int count, T* buffer) const {
    if (data_ == nullptr) {
      const T constant = constant_;
      for (int i = 0; i < count; ++i) buffer[i] = constant;
    } else if (is_direct_ && Tile > 1) {
      return static_cast<const T*>(data_) + first;
    } else {
      gather_any(first, count, buffer);
    }
    return buffer;
  }

  /// Whether each `Width` values in turn are one value, or are adjacent and aligned.
  template <int Width>
  [[nodiscard]] bool has_packs() const {
    if (data_ == nullptr) return true;
    if (extents_[0] % Width != 0) return false;
    const auto is_whole = [](std::int64_t stride) { return stride % Width == 0; };
    return strides_[0] == 0 || (strides_[0] == 1 && address_bits(data_) % 16 == 0 &&
                                std::all_of(strides_ + 1, strides_ + rank_, is_whole));
  }

  template <int Width>
  [[nodiscard]] VOXLACE_HD Pack<T, Width> read_pack(std::uint32_t first) const {
    Pack<T, Width> pack;
    if (data_ == nullptr) {
      for (T& value : pack.at) value = constant_;
      return pack;
    }
    const std::int64_t start = is_direct_ ? first : run_at(first, 1).start;
    with_stored_type([&]<class From>(const From* values) {
      if (strides_[0] == 0) {
        for (T& value : pack.at) value = scalars::convert<T>(values[start]);
        return;
      }
      const Pack<From, Width> stored = load<Width>(values + start);
      for (int i = 0; i < Width; ++i) pack.at[i] = scalars::convert<T>(stored.at[i]);
    });
    return pack;
  }

  struct Transposition {
    std::int64_t rows = 1;
    std::int64_t cols = 1;
  };

  /// The extent of an outer axis whose values are adjacent, and the elements inside that axis.
  [[nodiscard]] Transposition transposition() const {
    std::int64_t inside = extents_[0];
    for (int axis = 1; axis < rank_ && strides_[0] > 1; inside *= extents_[axis++]) {
      if (strides_[axis] == 1) return {extents_[axis], inside};
    }
    return {};
  }

 private:
  static constexpr std::uint32_t kShortestRun = Tile > 1 ? 32 : 1;

  /// A run follows one axis. The short axes inside it, such as x, y and z, are tabulated.
  void plan_runs() {
    run_axis_ = 0;
    period_ = 1;
    offsets_[0] = 0;
    const auto repeat = [&](std::uint32_t times) {
      for (std::uint32_t i = period_; i < period_ * times; ++i) {
        offsets_[i] = offsets_[i - period_] + strides_[run_axis_];
      }
    };
    while (run_axis_ + 1 < rank_ && period_ * extents_[run_axis_] < kShortestRun) {
      repeat(extents_[run_axis_]);
      period_ *= extents_[run_axis_++];
    }
    longest_run_ = std::min(extents_[run_axis_], Tile / period_);
    if (period_ > 1) repeat(longest_run_);
  }

  template <class Visitor>
  VOXLACE_HD void with_stored_type(const Visitor& visit) const {
    switch (dtype_) {
      case DType::uint8:
        return visit(static_cast<const std::uint8_t*>(data_));
      case DType::int32:
        return visit(static_cast<const std::int32_t*>(data_));
      case DType::int64:
        return visit(static_cast<const std::int64_t*>(data_));
      case DType::float16:
        return visit(static_cast<const Float16*>(data_));
      case DType::bfloat16:
        return visit(static_cast<const BFloat16*>(data_));
      case DType::float32:
        return visit(static_cast<const float*>(data_));
      default:
        return visit(static_cast<const double*>(data_));
    }
  }

  VOXLACE_HD void gather_any(std::uint32_t first, int count, T* out) const {
    with_stored_type([&](const auto* values) { gather(values, first, count, out); });
  }

  struct Run {
    std::int64_t start;
    /// How far into the tabulated axes it begins.
    std::uint32_t phase;
    int length;
  };

  [[nodiscard]] VOXLACE_HD Run run_at(std::uint32_t position, int most) const {
    Run run{0, 0, most};
    if (Tile > 1 && period_ > 1) {
      run.phase = position % period_;
      position /= period_;
    }
    for (int axis = run_axis_; axis < rank_; ++axis) {
      std::uint32_t at = position;
      if (axis + 1 < rank_) {
        at = position % extents_[axis];
        position /= extents_[axis];
      }
      run.start += at * strides_[axis];
      if (Tile > 1 && axis == run_axis_) {
        const std::uint32_t left = extents_[axis] - at;
        const auto length =
            static_cast<int>((left < longest_run_ ? left : longest_run_) * period_ - run.phase);
        if (length < most) run.length = length;
      }
    }
    return run;
  }

  template <class From>
  VOXLACE_HD void gather(const From* values, std::uint32_t first, int count,
                         T* __restrict__ out) const {
    using scalars::convert;
    for (int done = 0; done < count;) {
      const Run run = run_at(first + done, count - done);
      const From* from = values + run.start;
      T* to = out + done;
      const std::int64_t stride = strides_[0];
      if (Tile == 1 || (period_ == 1 && stride == 0)) {
        const T value = convert<T>(*from);
        for (int i = 0; i < run.length; ++i) to[i] = value;
      } else if (period_ > 1) {
        const std::int64_t* offsets = offsets_ + run.phase;
        for (int i = 0; i < run.length; ++i) to[i] = convert<T>(from[offsets[i]]);
      } else if (stride == 1) {
        for (int i = 0; i < run.length; ++i) to[i] = convert<T>(from[i]);
      } else {
        for (int i = 0; i < run.length; ++i) to[i] = convert<T>(from[i * stride]);
      }
      done += run.length;
    }
  }

  /// Null if every value is `constant_`, which so reaches a GPU without a transfer.
  const void* data_;
  T constant_;
  DType dtype_;
  bool is_direct_;
  /// Axes are innermost first.
  int rank_;
  std::uint32_t extents_[kMaxRank];
  std::int64_t strides_[kMaxRank];
  int run_axis_;
  std::uint32_t period_;
  std::uint32_t longest_run_;
  std::int64_t offsets_[Tile];
};

}  // namespace voxlace::portable
