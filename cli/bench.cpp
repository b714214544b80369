#include <algorithm>
#include <cstdio>
#include <functional>
#include <nlohmann/json.hpp>
#include <random>

#include "model_values.h"
#include "voxlace/ceilings.h"
#include "voxlace/convolution.h"
#include "voxlace/simulation.h"

namespace voxlace::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Timing {
  std::string name;
  double ms = 0;
  /// What the ceilings allow, where the work has a simple count.
  std::optional<double> floor_ms{};
};

struct ScanReport {
  std::string name;
  std::int64_t points = 0;
  std::int64_t voxels = 0;
  std::int64_t edges = 0;
  std::vector<Timing> timings{};
};

/// The median time of a warm call. Each sample makes `calls` calls, then waits for the device.
double median_ms(const Context& ctx, const std::function<void()>& call, int calls = 1) {
  constexpr std::size_t kWarmUps = 2;
  constexpr std::size_t kFewest = 7;
  constexpr double kBudgetMs = 200;
  std::vector<double> samples;
  Stopwatch watch;
  for (double spent = 0; samples.size() < kWarmUps + kFewest || spent < kBudgetMs;) {
    for (int i = 0; i < calls; ++i) call();
    ctx.synchronize();
    spent += samples.emplace_back(watch.lap());
  }
  std::sort(samples.begin() + kWarmUps, samples.end());
  return samples[(kWarmUps + samples.size()) / 2] / calls;
}

Array random_array(const Context& ctx, const Shape& shape, DType dtype) {
  const Array values = Context().empty(shape, DType::float32);
  std::minstd_rand engine(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (float& value : values.span<float>()) value = uniform(engine);
  return packed(ctx, to_device(ctx, values), dtype);
}

Timing time_layer(const Context& ctx, const KernelRelation& relation, std::int64_t edges,
                  std::int64_t channels, DType dtype, const Ceilings& ceilings) {
  const Array feats = random_array(ctx, {relation.n_in(), channels}, dtype);
  const Array weight = random_array(ctx, {relation.n_kernels(), channels, channels}, dtype);
  const PackedWeight packed_weight = pack_weight(ctx, weight, {}, dtype);
  const auto flops = static_cast<double>(2 * edges * channels * channels);
  const auto bytes = static_cast<double>(2 * feats.bytes() + weight.bytes());
  // A GPU's layers are queued back to back, as in a network.
  const int calls = ctx.device().is_cuda() ? 20 : 1;
  return {"layer 3x3x3, " + std::to_string(channels) + " channels",
          median_ms(
              ctx, [&] { std::ignore = convolve(ctx, relation, feats, packed_weight); }, calls),
          1e3 * std::max(flops / ceilings.flops_per_second, bytes / ceilings.bytes_per_second)};
}

ScanReport time_scan(const Context& ctx, const BenchOptions& options, const Model& model,
                     const Ceilings& ceilings, const std::string& name,
                     const io::PointCloud& cloud) {
  const CloudOptions how = options.files.empty() ? CloudOptions() : options.cloud;
  const Points points{to_device(ctx, positions_for(model, cloud, how))};
  const VoxelGrid grid{options.voxel_size};
  const CoordinateSet set = quantize_points(ctx, points, grid).set;
  const KernelRelation relation = build_submanifold_kernel_relation(ctx, set);
  ScanReport report{name, cloud.positions.rows(), set.rows(), relation.edges(ctx).in_rows.rows()};

  const auto time = [&](const char* what, const auto& call) {
    report.timings.push_back({what, median_ms(ctx, [&] { std::ignore = call(); })});
  };
  time("voxelize", [&] { return quantize_points(ctx, points, grid); });
  time("relation 3x3x3", [&] { return build_submanifold_kernel_relation(ctx, set); });
  time("relation 2x2x2, stride 2",
       [&] { return build_kernel_relation(ctx, set, {.size = 2, .stride = 2}); });
  for (const std::int64_t channels : {16, 32, 64, 128}) {
    report.timings.push_back(
        time_layer(ctx, relation, report.edges, channels, model.dtype(), ceilings));
  }
  const ModelValues inputs = inputs_from(model, cloud, how);
  time("model, host to host", [&] { return arrays_of(ctx, model.run(ctx, inputs)); });
  return report;
}

void print(const ScanReport& report, double voxel_size) {
  std::printf("\n%s: %s points, %s voxels of %g, %s edges\n", report.name.c_str(),
              std::to_string(report.points).c_str(), std::to_string(report.voxels).c_str(),
              voxel_size, std::to_string(report.edges).c_str());
  std::printf("  %-28s %10s %10s %11s\n", "", "ms", "floor", "of ceiling");
  for (const auto& [name, ms, floor_ms] : report.timings) {
    std::printf("  %-28s %10.3f", name.c_str(), ms);
    if (floor_ms) std::printf(" %10.3f %10.0f%%", *floor_ms, 100 * *floor_ms / ms);
    std::printf("\n");
  }
}

Json json_of(const ScanReport& report) {
  Json timings = Json::array();
  for (const auto& [name, ms, floor_ms] : report.timings) {
    timings.push_back(
        {{"name", name}, {"ms", ms}, {"floor_ms", floor_ms ? Json(*floor_ms) : Json()}});
  }
  return {{"name", report.name},
          {"points", report.points},
          {"voxels", report.voxels},
          {"edges", report.edges},
          {"timings", timings}};
}

}  // namespace

int bench(const BenchOptions& options) {
  const Model model(options.model, {options.compute.dtype});
  if (!starts_from_points(model)) throw UsageError("--model must start from points");
  const Context ctx = options.compute.start();
  const Ceilings ceilings = measure_ceilings(ctx, model.dtype());
  const std::string device = describe(ctx, model.dtype());
  if (!options.json) {
    std::printf("%s, model %s\nceilings: %.0f GFLOP/s, %.1f GB/s\n", device.c_str(),
                options.model.c_str(), ceilings.flops_per_second / 1e9,
                ceilings.bytes_per_second / 1e9);
  }

  int status = 0;
  Json scans = Json::array();
  const auto measure = [&](const std::string& name, const io::PointCloud& cloud) {
    const ScanReport scan = time_scan(ctx, options, model, ceilings, name, cloud);
    options.json ? scans.push_back(json_of(scan)) : print(scan, options.voxel_size);
  };
  if (options.files.empty()) measure("simulated street", {simulate_scan().points});
  for (const fs::path& file : options.files) {
    try {
      measure(file.string(), read_cloud(file, options.read));
    } catch (const std::exception& error) {
      report(error, file);
      status = kBadData;
    }
  }

  if (options.json) {
    const Json all{{"device", device},
                   {"model", options.model.string()},
                   {"voxel_size", options.voxel_size},
                   {"flops_per_second", ceilings.flops_per_second},
                   {"bytes_per_second", ceilings.bytes_per_second},
                   {"scans", scans}};
    std::printf("%s\n", all.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
  }
  return status;
}

}  // namespace voxlace::cli
