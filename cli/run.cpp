#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "model_values.h"
#include "thinned_cloud.h"
#include "voxlace/tiling.h"

namespace voxlace::cli {
namespace {

struct Job {
  fs::path input;
  fs::path output;
};

bool holds_tensors(const fs::path& path) { return io::extension_of(path) == kTensorExtension; }

/// Whether the file is the model's one input, and not a point file.
bool holds_the_input(const Model& model, const fs::path& path) {
  const std::vector<Port>& ports = model.info().inputs;
  return io::extension_of(path) == ".npy" && ports.size() == 1 && ports[0].kind == PortKind::tensor;
}

bool holds_points(const Model& model, const fs::path& path) {
  return !holds_tensors(path) && !holds_the_input(model, path);
}

std::vector<std::string_view> every_format() {
  std::vector<std::string_view> formats = io::writable_point_formats();
  formats.push_back(kTensorExtension);
  return formats;
}

/// Whether the result for this input has a row for each of its points.
bool gives_points(const Model& model, const fs::path& input) {
  return !holds_tensors(input) && starts_from_points(model) && point_output(model) != nullptr;
}

bool is_folder_output(const RunOptions& options) {
  std::error_code unknown;
  return options.inputs.size() > 1 || !options.output.has_filename() ||
         fs::is_directory(options.output, unknown);
}

std::vector<Job> plan_jobs(const RunOptions& options, const Model& model) {
  if (!is_folder_output(options)) {
    if (options.format)
      throw UsageError("--format is for a folder; a file's name gives its format");
    return {{options.inputs[0], options.output}};
  }
  std::error_code unknown;
  if (std::ranges::count(every_format(), io::extension_of(options.output)) > 0 &&
      !fs::is_directory(options.output, unknown)) {
    throw UsageError("several inputs need a folder, not the file " + options.output.string() +
                     "; --format gives the format of its files");
  }
  std::vector<Job> jobs;
  for (const fs::path& input : options.inputs) {
    std::string format =
        options.format.value_or(gives_points(model, input) ? "npy" : "safetensors");
    if (format.starts_with('.')) format.erase(0, 1);
    // The result is plain LAZ, and its name must not say otherwise.
    const bool says_copc = io::extension_of(input.stem()) == ".copc";
    const fs::path stem = says_copc ? input.stem().stem() : input.stem();
    jobs.push_back({input, options.output / (stem.string() + '.' + format)});
  }
  return jobs;
}

void check_formats(const Job& job, const Model& model) {
  if (holds_points(model, job.input) && !starts_from_points(model) && !takes_point_tensor(model)) {
    throw UsageError(
        "the model does not start from points alone or from one float tensor of shape (N, 3) or "
        "(N, 4), so its input is a .safetensors "
        "file, not " +
        job.input.string());
  }
  const std::vector<std::string_view> formats =
      gives_points(model, job.input) ? every_format() : std::vector{kTensorExtension};
  if (std::ranges::count(formats, io::extension_of(job.output)) == 0) {
    std::string message = "the output " + job.output.string() + " must end in one of";
    for (const std::string_view format : formats) message.append(" ").append(format);
    throw UsageError(message);
  }
}

void check_cloud_options(const RunOptions& options, const Model& model, const Job& job) {
  if (!holds_points(model, job.input) && (options.cloud.units || options.cloud.up != UpAxis::z)) {
    throw UsageError(
        "--units and --up are for point files, not .safetensors or a model's own array");
  }
}

/// No result may replace the model, an input or another result.
void check_nothing_is_lost(const RunOptions& options, const std::vector<Job>& jobs) {
  const auto resolved = [](const fs::path& path) {
    std::error_code error;
    const fs::path real = fs::weakly_canonical(fs::absolute(path, error), error);
    return error ? path : real;
  };
  std::set<fs::path> read{resolved(options.model),
                          resolved(fs::path(options.model) / "weights.safetensors")};
  for (const Job& job : jobs) read.insert(resolved(job.input));
  std::set<fs::path> written;
  const auto claim = [&](const fs::path& path) {
    if (read.contains(resolved(path))) throw UsageError(path.string() + " would replace an input");
    if (!written.insert(resolved(path)).second) {
      throw UsageError("two results would both be written to " + path.string());
    }
  };
  for (const Job& job : jobs) claim(job.output);
  if (!options.png.empty()) claim(options.png);
}

void check_picture(const RunOptions& options, const Model& model) {
  if (options.png.empty()) return;
  if (options.inputs.size() > 1) throw UsageError("--png takes one input");
  const Port* const port = point_output(model);
  if (!gives_points(model, options.inputs[0]) || port->kind != PortKind::labels) {
    throw UsageError("--png needs a point file and a model that labels points");
  }
}

void check_tiles(const RunOptions& options, const Model& model, const std::vector<Job>& jobs) {
  const std::optional<double> size = options.tiles.size;
  if (!size) return;
  if (!std::isfinite(*size) || *size <= 0) throw UsageError("--tile needs a positive size");
  for (const Job& job : jobs) {
    if (holds_tensors(job.input) || holds_tensors(job.output)) {
      throw UsageError("--tile reads and writes point files, not .safetensors");
    }
  }
  const TiledModel trial(model);  // refuses once, and not for each input
}

io::NamedArrays read_arrays(const Model& model, const fs::path& path) {
  if (holds_the_input(model, path)) return {{model.info().inputs[0].name, io::read_array(path)}};
  return io::read_tensors(path).arrays;
}

// Each of these returns a few words about the result.

std::string run_to_tensors(const Context& ctx, const Model& model, const RunOptions& options,
                           const Job& job) {
  const bool from_points = holds_points(model, job.input);
  const io::PointCloud cloud = from_points ? read_cloud(job.input, options.read) : io::PointCloud();
  const ModelValues inputs = from_points ? inputs_from(model, cloud, options.cloud)
                                         : values_of(model, ctx, read_arrays(model, job.input));
  const io::NamedArrays results = arrays_of(ctx, model.run(ctx, inputs));
  if (!options.png.empty()) {
    write_png(options.png, positions_for(model, cloud, options.cloud),
              results.at(point_output(model)->name));
  }
  io::write_tensors(job.output, {results});
  return std::to_string(results.size()) + " arrays";
}

std::string run_to_points(const Context& ctx, const Model& model, const RunOptions& options,
                          const Job& job) {
  LabelCounts counts(model);
  ThinnedCloud picture;
  const auto inspect = [&](const io::PointCloud& piece, const Array& result) {
    if (point_output(model)->kind == PortKind::labels) counts.add(result);
    if (!options.png.empty()) picture.add(positions_for(model, piece, options.cloud), result);
  };
  const FileSummary summary =
      run_file(ctx, model, job.input, job.output,
               {options.read, options.tiles, show_progress, inspect, options.cloud});
  say_warnings(summary.warnings);
  if (!options.png.empty()) write_png(options.png, picture.positions(), picture.labels());

  std::ostringstream words;
  words << summary.points << " points";
  if (summary.tiles > 0) {
    words << " in " << summary.tiles << (summary.tiles == 1 ? " tile" : " tiles");
  }
  const auto [horizontal, vertical] = summary.units;
  if (summary.units != Units()) words << ", in units of " << horizontal << " m";
  if (std::abs(vertical / horizontal - 1) > 1e-5) words << " across and " << vertical << " m up";
  if (const std::string shares = counts.describe(); !shares.empty()) words << ", " << shares;
  if (summary.changed) words << ", " << *summary.changed << " changed class";
  return words.str();
}

}  // namespace

int run(const RunOptions& options) {
  const Model model(options.model, {options.compute.dtype});
  const std::vector<Job> jobs = plan_jobs(options, model);
  for (const Job& job : jobs) {
    check_formats(job, model);
    check_cloud_options(options, model, job);
  }
  check_picture(options, model);
  check_nothing_is_lost(options, jobs);
  check_tiles(options, model, jobs);

  const Context ctx = options.compute.start();
  const bool to_folder = is_folder_output(options);
  if (to_folder) make_folder(options.output);
  int status = 0;
  for (std::size_t done = 0; done < jobs.size(); ++done) {
    const Job& job = jobs[done];
    show_progress("files", static_cast<std::int64_t>(done), std::ssize(jobs));
    try {
      if (to_folder && !options.overwrite) check_nothing_is_at(job.output);
      Stopwatch watch;
      const std::string summary =
          (holds_tensors(job.output) ? run_to_tensors : run_to_points)(ctx, model, options, job);
      say(job.input.string() + " -> " + job.output.string() + ": " + summary + " (" +
          std::to_string(std::lround(watch.lap())) + " ms)");
    } catch (const std::exception& error) {
      report(error, job.input);
      status = kBadData;
    }
  }
  return status;
}

}  // namespace voxlace::cli
