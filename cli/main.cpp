#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <functional>

#include "common.h"

namespace voxlace::cli {
namespace {

constexpr const char* kExamples = R"(
Examples:
  voxlace demo
  voxlace run ground scan.bin -o labelled.ply --png labelled.png
  voxlace run net.safetensors scans/*.ply -o labels/
  voxlace run ground survey.laz -o classified.laz --tile 100
  voxlace run ground scan.npy -o labels.npy --units mm --up y
  voxlace info scan.ply --json
  voxlace bench --device cpu scan.bin

Exit status: 0 on success, 1 for bad data, 2 for bad usage.)";

void add_compute_options(CLI::App& command, ComputeOptions& options) {
  command.add_option("--device", options.device, "Where to compute; auto takes a GPU that works")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->capture_default_str();
  command.add_option("--threads", options.threads, "CPU threads; by default, one for each core")
      ->check(CLI::Range(1, 1024).description(""))
      ->type_name("N");
  static const std::map<std::string, DType> kTypes{
      {"float32", DType::float32}, {"float16", DType::float16}, {"bfloat16", DType::bfloat16}};
  command
      .add_option_function<std::string>(
          "--dtype", [&](const std::string& name) { options.dtype = kTypes.at(name); },
          "The type of the features; half types use a GPU's tensor cores")
      ->check(CLI::IsMember(kTypes))
      ->default_str("float32");
}

void add_read_options(CLI::App& command, io::ReadOptions& options) {
  command
      .add_option("--columns", options.columns,
                  "Values for each point of a .bin file; by default found from its values")
      ->check(CLI::Range(3, static_cast<int>(io::kMaxFields)).description(""))
      ->type_name("N");
  command
      .add_option("--fields", options.fields,
                  "Names for the columns of a text or .bin file, as in id,y,x,z; _ leaves one out")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("NAMES");
  command
      .add_option_function<std::string>(
          "--decimal",
          [&](const std::string& mark) { options.decimal = mark == "comma" ? ',' : '.'; },
          "The decimal mark of a text file that does not show it")
      ->check(CLI::IsMember({"point", "comma"}));
}

/// An option whose text the library reads. What it refuses is bad usage.
template <class Value, class Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& name, Value& value, Parse parse,
                        const std::string& help) {
  const auto store = [&value, parse, name](const std::string& text) {
    try {
      value = parse(text);
    } catch (const ValueError& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  return command.add_option_function<std::string>(name, store, help);
}

void add_cloud_options(CLI::App& command, CloudOptions& options) {
  add_parsed(command, "--units", options.units, units_named,
             "Of the coordinates: m, cm, mm, km, ft, us-ft, in, or as in ft,m with another for "
             "heights; by default a LAS header's, else m")
      ->type_name("UNIT");
  add_parsed(command, "--up", options.up, up_axis_named,
             "The axis that points up: x, y, z, -x, -y or -z")
      ->default_str("z")
      ->type_name("AXIS");
}

CLI::Option* add_path(CLI::App& command, const std::string& name, fs::path& path,
                      const std::string& help) {
  return command
      .add_option_function<std::string>(
          name, [&path](const std::string& text) { path = text; }, help)
      ->check([](const std::string& text) { return text.empty() ? "the path is empty" : ""; })
      ->default_str(path.string())
      ->type_name("PATH");
}

CLI::Option* add_paths(CLI::App& command, const std::string& name, std::vector<fs::path>& paths,
                       const std::string& help) {
  return command
      .add_option_function<std::vector<std::string>>(
          name,
          [&paths](const std::vector<std::string>& texts) { paths = {texts.begin(), texts.end()}; },
          help)
      ->type_name("PATH");
}

void declare(CLI::App& command, DemoOptions& options) {
  command.description("Label the ground in a simulated street scan, and draw it");
  add_path(command, "-o,--output", options.folder, "The folder for street.ply and street.png");
  command.add_flag("--overwrite", options.overwrite,
                   "Replace files of those names that the demo did not write");
  add_compute_options(command, options.compute);
}

void declare(CLI::App& command, RunOptions& options) {
  command.description("Run a network on point files or .safetensors inputs");
  add_path(command, "MODEL", options.model, "ground, a model file, or an exported folder")
      ->required();
  add_paths(command, "INPUT", options.inputs, "The files to run it on")->required();
  add_path(command, "-o,--output", options.output,
           "A point file (.npy holds the result alone), a .safetensors file, or a folder for "
           "several inputs")
      ->required();
  command
      .add_option("--format", options.format, "The format of the files in a folder; npy by default")
      ->type_name("EXT");
  command.add_flag("--overwrite", options.overwrite, "Replace files that the folder has already");
  add_parsed(command, "--reclassify", options.cloud.reclassify, classes_named,
             "ASPRS classes beside 0, 1 and 2 that may become ground, as in 3,4,5, or all")
      ->type_name("CLASSES");
  add_path(command, "--png", options.png, "Also draw the labelled cloud");
  command
      .add_option("--tile", options.tiles.size,
                  "Run in square tiles of this side, for the same result in less memory; large "
                  "inputs are tiled without it")
      ->type_name("METRES");
  add_cloud_options(command, options.cloud);
  add_read_options(command, options.read);
  add_compute_options(command, options.compute);
}

void declare(CLI::App& command, InfoOptions& options) {
  command.description("Describe a point file, a matrix file or a model");
  add_path(command, "FILE", options.file,
           "A point or matrix file, a model file or folder, or ground")
      ->required();
  command.add_flag("--json", options.json, "Print JSON");
  add_read_options(command, options.read);
}

void declare(CLI::App& command, BenchOptions& options) {
  command.description("Time relations, layers and a network, beside this machine's ceilings");
  add_paths(command, "FILE", options.files, "Point files; by default, a simulated scan");
  add_path(command, "--model", options.model, "The network to time");
  command.add_option("--voxel-size", options.voxel_size, "For the relations and layers")
      ->check(CLI::Range(1e-9, 1e9).description(""))
      ->capture_default_str();
  command.add_flag("--json", options.json, "Print JSON");
  add_cloud_options(command, options.cloud);
  add_read_options(command, options.read);
  add_compute_options(command, options.compute);
}

int dispatch(int argc, char** argv) {
  CLI::App app("Sparse networks for point clouds, on the CPU and on CUDA.", "voxlace");
  app.set_version_flag("--version", "voxlace " VOXLACE_VERSION);
  app.footer(kExamples);
  app.require_subcommand(0, 1);

  std::function<int()> chosen;
  const auto add = [&]<class Options>(const char* name, int (*command)(const Options&)) {
    const auto options = std::make_shared<Options>();
    CLI::App* const subcommand = app.add_subcommand(name);
    declare(*subcommand, *options);
    subcommand->callback([=, &chosen] { chosen = [=] { return command(*options); }; });
  };
  add("demo", demo);
  add("run", run);
  add("info", info);
  add("bench", bench);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (!chosen) throw UsageError("a command is needed: demo, run, info or bench");
  const int status = chosen();
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    fail<FileError>("standard output", "cannot be written");
  }
  return status;
}

}  // namespace
}  // namespace voxlace::cli

int main(int argc, char** argv) {
  using namespace voxlace::cli;
  std::signal(SIGXFSZ, SIG_IGN);  // A write beyond the file-size limit then fails like any other.
  try {
    return dispatch(argc, argv);
  } catch (const UsageError& error) {
    say("voxlace: " + std::string(error.what()) + " (see voxlace --help)");
    return kBadUsage;
  } catch (const std::exception& error) {
    report(error);
    return kBadData;
  }
}
