#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "voxlace/model.h"

namespace voxlace::model {

struct ModelFile {
  /// JSON.
  std::string graph;
  io::NamedArrays weights;
  int version = kModelFormatVersion;
  /// For a graph that was translated: the file that it came from, and what messages call each node.
  std::string graph_path{};
  std::map<std::string, std::string> origins{};
  /// Whether it is a LiveModel's.
  bool is_live = false;
};

/// Reads a file, a built-in model or an exported folder, and checks its version and checksum but
/// not its graph.
[[nodiscard]] ModelFile read_model_file(const std::filesystem::path& source);
void write_model_file(const std::filesystem::path& path, const ModelFile& file);

struct BuiltInModel {
  std::string_view name;
  std::string_view bytes;
};

/// The files in models/, which the build embeds.
[[nodiscard]] std::span<const BuiltInModel> built_in_models();

}  // namespace voxlace::model
