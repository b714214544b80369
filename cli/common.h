#pragma once

#include <chrono>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "commands.h"

namespace voxlace::cli {

inline constexpr std::string_view kTensorExtension = ".safetensors";

class Stopwatch {
 public:
  /// Milliseconds since the last lap, or the start.
  double lap() {
    const auto previous = std::exchange(mark_, std::chrono::steady_clock::now());
    return std::chrono::duration<double, std::milli>(mark_ - previous).count();
  }

 private:
  std::chrono::steady_clock::time_point mark_ = std::chrono::steady_clock::now();
};

/// Writes one line to standard error, in place of any progress bar.
void say(std::string line);

/// Says what went wrong, and names `file` if the error does not.
void report(const std::exception& error, const fs::path& file = {});

/// Draws a bar if standard error is a terminal, and else says a line now and then. `total` is 0 if
/// it is not known.
void show_progress(std::string_view stage, std::int64_t done, std::int64_t total);

/// Such as "CPU with AVX2, 8 threads, float32".
[[nodiscard]] std::string describe(const Context& ctx, DType dtype);

/// How many points have each label.
class LabelCounts {
 public:
  explicit LabelCounts(const Model& model)
      : classes_(model.info().classes), counts_(1 + classes_.size()) {}

  /// Takes host labels.
  void add(const Array& labels);
  /// Such as "39.2% other, 60.8% ground"; empty if the model names no classes.
  [[nodiscard]] std::string describe() const;

 private:
  std::vector<std::string> classes_;
  /// From the label -1 on.
  std::vector<std::int64_t> counts_;
};

void say_warnings(const std::vector<std::string>& warnings);

/// `io::read_points`, with its warnings said.
[[nodiscard]] io::PointCloud read_cloud(const fs::path& path, const io::ReadOptions& options);

void write_png(const fs::path& path, const Array& positions, const Array& labels);

void make_folder(const fs::path& path);

}  // namespace voxlace::cli
