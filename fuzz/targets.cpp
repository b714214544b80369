// A libFuzzer target for each parser. VOXLACE_FUZZ_TARGET picks one; without it, they are listed.
// Any input must be read or refused with one of the library's errors, in one line.

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "io/input.h"
#include "voxlace/matrix_io.h"
#include "voxlace/model.h"
#include "voxlace/units.h"

namespace voxlace {
namespace {

namespace fs = std::filesystem;

/// For what must be on disk.
const fs::path& scratch() {
  static const struct Folder {
    Folder() { fs::create_directories(path); }
    ~Folder() { fs::remove_all(path); }
    fs::path path = fs::temp_directory_path() / ("voxlace-fuzz-" + std::to_string(getpid()));
  } folder;
  return folder.path;
}

fs::path put(const std::string& name, std::string_view bytes) {
  fs::remove(scratch() / name);
  std::ofstream(scratch() / name, std::ios::binary) << bytes;
  return scratch() / name;
}

/// What was read is also written, since a file's names and header reach the writer.
void points(const std::string& name, std::string_view bytes) {
  io::PointReader reader({name, std::string(bytes)}, {});
  const io::PointCloud piece = reader.read(3);
  // LAZ may rightly hold millions of points in a few bytes.
  const io::PointCloud more = reader.read(2000);
  io::PointWriter writer(scratch() / name, io::summarize(more, io::summarize(piece)));
  writer.write(piece);
  writer.write(more);
  if (piece.ply) {
    writer.finish();
    std::ignore = io::PointReader({name, std::string(bytes)}, {}).read_rest();
  }
}

/// The bytes stand for every record at once, so that GeoTIFF keys have something to point into.
void units(const std::string& /*name*/, std::string_view bytes) {
  io::LasHeader header;
  for (const std::uint16_t id : {2112, 34735, 34736, 34737}) {
    header.records.push_back({"LASF_Projection", id, "", std::string(bytes)});
  }
  std::ignore = units_of(header);
}

void matrix(const std::string& name, std::string_view bytes) {
  std::ignore = io::read_matrix({name, std::string(bytes)}, {});
}

void model_file(const std::string& name, std::string_view bytes) {
  std::ignore = Model(put(name, bytes));
}

/// Text, a zero byte, and a file of weights: the text can change length with no header to mend.
std::pair<std::string_view, fs::path> text_and_weights(std::string_view bytes) {
  const std::string_view text = bytes.substr(0, bytes.find('\0'));
  return {text, put("weights.safetensors", bytes.substr(std::min(bytes.size(), text.size() + 1)))};
}

void model_graph(const std::string& /*name*/, std::string_view bytes) {
  const auto [graph, weights] = text_and_weights(bytes);
  std::ignore = Model::from_graph(graph, io::read_tensors(weights).arrays);
}

void lattice_export(const std::string& name, std::string_view bytes) {
  put(name, text_and_weights(bytes).first);
  std::ignore = Model(scratch());
}

struct Target {
  std::string_view name;
  void (*parse)(const std::string& file_name, std::string_view bytes);
  const char* file_name;
};

constexpr Target kTargets[] = {
    {"las", points, "a.las"},   {"laz", points, "a.laz"},
    {"pcd", points, "a.pcd"},   {"ply", points, "a.ply"},
    {"text", points, "a.pts"},  {"npy", points, "a.npy"},
    {"npz", points, "a.npz"},   {"bin", points, "a.bin"},
    {"units", units, ""},       {"market", matrix, "a.mtx"},
    {"scipy", matrix, "a.npz"}, {"model", model_file, "a.safetensors"},
    {"graph", model_graph, ""}, {"lattice", lattice_export, "graph.mlir"},
};

const Target* chosen = nullptr;

}  // namespace
}  // namespace voxlace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  using namespace voxlace;
  const char* const name = std::getenv("VOXLACE_FUZZ_TARGET");
  for (const Target& target : kTargets) {
    if (name == nullptr) std::cout << target.name << '\n';
    if (name != nullptr && target.name == name) chosen = &target;
  }
  if (chosen == nullptr) std::exit(name == nullptr ? 0 : 2);
  set_num_threads(1);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    voxlace::chosen->parse(voxlace::chosen->file_name, {reinterpret_cast<const char*>(data), size});
  } catch (const voxlace::Error& error) {
    const bool is_memory = dynamic_cast<const voxlace::OutOfMemoryError*>(&error) != nullptr;
    if (is_memory || std::string_view(error.what()).find('\n') != std::string_view::npos) throw;
  }
  return 0;
}
