#pragma once

#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "voxlace/clouds.h"

// Each command returns its exit status, or throws.

namespace voxlace::cli {

namespace fs = std::filesystem;

inline constexpr int kBadData = 1;
inline constexpr int kBadUsage = 2;

/// The arguments cannot work, whatever the files hold.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Where and how a network runs.
struct ComputeOptions {
  /// "auto", "cpu" or "cuda".
  std::string device = "auto";
  std::optional<int> threads;
  DType dtype = DType::float32;

  /// Sets the thread count, and gives a context that reuses its memory.
  [[nodiscard]] Context start() const;
};

struct DemoOptions {
  fs::path folder = "voxlace-demo";
  bool overwrite = false;
  ComputeOptions compute;
};

struct RunOptions {
  fs::path model;
  std::vector<fs::path> inputs;
  fs::path output;
  /// The extension of the files in an output folder, with or without its dot.
  std::optional<std::string> format;
  /// Whether files that are in an output folder already may be replaced.
  bool overwrite = false;
  fs::path png;
  TileOptions tiles;
  CloudOptions cloud;
  io::ReadOptions read;
  ComputeOptions compute;
};

struct InfoOptions {
  fs::path file;
  bool json = false;
  io::ReadOptions read;
};

struct BenchOptions {
  std::vector<fs::path> files;
  fs::path model = "ground";
  double voxel_size = 0.05;
  bool json = false;
  CloudOptions cloud;
  io::ReadOptions read;
  ComputeOptions compute;
};

int demo(const DemoOptions& options);
int run(const RunOptions& options);
int info(const InfoOptions& options);
int bench(const BenchOptions& options);

}  // namespace voxlace::cli
