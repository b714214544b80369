#include "common.h"

#include <unistd.h>

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <new>
#include <numeric>

#include "voxlace/picture.h"

namespace voxlace::cli {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

bool has_terminal() { return isatty(STDERR_FILENO) == 1; }

/// The first GPU that can be used. Without one, "auto" takes the CPU.
Device choose_device(const std::string& wanted) {
  if (wanted == "cpu") return Device::cpu();
  for (int index = 0; index < cuda_device_count(); ++index) {
    if (why_cuda_is_unusable(index).empty()) return Device::cuda(index);
  }
  const std::string why = why_cuda_is_unusable();
  if (wanted == "cuda") {
    fail<DeviceError>("--device cuda", "no GPU can be used: ", why, "; use --device cpu");
  }
  // Where there is neither a GPU nor a driver, the CPU is no surprise.
  if (cuda_device_count() > 0 || why.starts_with("the driver")) {
    say("voxlace: using the CPU: " + why);
  }
  return Device::cpu();
}

}  // namespace

Context ComputeOptions::start() const {
  if (threads) set_num_threads(*threads);
  const Device chosen = choose_device(device);
  return Context(chosen, nullptr, make_pool_allocator(chosen));
}

void say(std::string line) {
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, ' ');
  std::cerr << (has_terminal() ? kClearLine : "") << line << '\n';
}

void report(const std::exception& error, const fs::path& file) {
  const bool is_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  const std::string cause = is_memory ? "out of memory" : error.what();
  const std::string place = '[' + file.string() + "] ";
  const bool names_a_file =
      cause.starts_with(place) || dynamic_cast<const FileError*>(&error) != nullptr;
  say("voxlace: " + (file.empty() || names_a_file ? cause : place + cause));
}

void show_progress(std::string_view stage, std::int64_t done, std::int64_t total) {
  constexpr std::int64_t kWidth = 30;
  constexpr double kMillisecondsBetweenLines = 5000;
  std::string line = std::string(stage) + ' ' + std::to_string(done);
  if (total > 0) line += '/' + std::to_string(total);
  if (has_terminal()) {
    const std::int64_t filled = total > 0 ? kWidth * done / total : 0;
    std::cerr << kClearLine << '[' << std::string(filled, '#') << std::string(kWidth - filled, '.')
              << "] " << line;
    return;
  }
  static Stopwatch watch;
  static double silent = 0;
  silent += watch.lap();
  if (silent < kMillisecondsBetweenLines) return;
  silent = 0;
  say(line);
}

std::string describe(const Context& ctx, DType dtype) {
  std::ostringstream text;
  text << describe(ctx.device());
  if (!ctx.device().is_cuda()) {
    text << ", " << get_num_threads() << (get_num_threads() == 1 ? " thread" : " threads");
  }
  text << ", " << dtype;
  return text.str();
}

void LabelCounts::add(const Array& labels) {
  if (classes_.empty()) return;
  for (const std::int32_t label : labels.span<std::int32_t>()) ++counts_[1 + label];
}

std::string LabelCounts::describe() const {
  const double all = std::accumulate(counts_.begin(), counts_.end(), 0.0);
  std::ostringstream text;
  text << std::fixed << std::setprecision(1);
  for (std::size_t i = 0; i < counts_.size(); ++i) {
    if (counts_[i] == 0) continue;
    text << (text.tellp() > 0 ? ", " : "") << 100 * static_cast<double>(counts_[i]) / all << "% "
         << (i == 0 ? "left out" : classes_[i - 1]);
  }
  return text.str();
}

void say_warnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) say("voxlace: warning: " + warning);
}

io::PointCloud read_cloud(const fs::path& path, const io::ReadOptions& options) {
  io::PointCloud cloud = io::read_points(path, options);
  say_warnings(cloud.warnings);
  return cloud;
}

void write_png(const fs::path& path, const Array& positions, const Array& labels) {
  const std::vector<std::uint8_t> png = render_png(positions, labels);
  io::write_file(path, {reinterpret_cast<const char*>(png.data()), png.size()});
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail<FileError>(path.string(), "cannot be made a folder: ", error.message());
}

}  // namespace voxlace::cli
