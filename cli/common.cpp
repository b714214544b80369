#include "common.h"

#include <unistd.h>

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <new>

#include "voxlace/picture.h"

namespace voxlace::cli {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

bool has_terminal() { return isatty(STDERR_FILENO) == 1; }

}  // namespace

Context ComputeOptions::start() const {
  if (threads) set_num_threads(*threads);
  const bool on_gpu = device != "cpu" && cuda_is_available();
  if (device == "cuda" && !on_gpu) {
    fail<DeviceError>("--device cuda",
                      "there is no GPU, no driver, or no CUDA in this build; use --device cpu");
  }
  const Device chosen = on_gpu ? Device::cuda() : Device::cpu();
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

void show_progress(std::size_t done, std::size_t total) {
  constexpr std::size_t kWidth = 30;
  if (!has_terminal()) return;
  const std::size_t filled = kWidth * done / total;
  std::cerr << kClearLine << '[' << std::string(filled, '#') << std::string(kWidth - filled, '.')
            << "] " << done << '/' << total;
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

std::string describe_labels(const Model& model, const Array& labels) {
  const std::vector<std::string>& classes = model.info().classes;
  if (classes.empty()) return "";
  std::map<std::int32_t, double> counts;
  for (const std::int32_t label : labels.span<std::int32_t>()) ++counts[label];
  std::ostringstream text;
  text << std::fixed << std::setprecision(1);
  for (const auto& [label, count] : counts) {
    text << (text.tellp() > 0 ? ", " : "") << 100 * count / static_cast<double>(labels.size())
         << "% " << (label < 0 ? "not finite" : classes[label]);
  }
  return text.str();
}

std::optional<std::int32_t> ground_label(const Model& model) {
  const std::vector<std::string>& classes = model.info().classes;
  const auto found = std::ranges::find(classes, "ground");
  if (found == classes.end()) return {};
  return static_cast<std::int32_t>(found - classes.begin());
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
