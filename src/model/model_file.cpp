#include "model/model_file.h"

#include <algorithm>

#include "io/compression.h"
#include "io/files.h"
#include "model/lattice/export.h"

namespace voxlace::model {
namespace {

constexpr const char* kVersionKey = "voxlace.version";
constexpr const char* kGraphKey = "voxlace.graph";
constexpr const char* kChecksumKey = "voxlace.crc32";
constexpr int kFirstVersionWithChecksum = 2;

/// Of the contents, so that it does not depend on how a writer lays them out. See
/// docs/model-format.md.
std::string checksum_of(const io::TensorFile& file) {
  std::uint32_t crc = 0;
  const auto add = [&](std::string_view bytes) {
    crc = io::crc32_of(bytes, io::crc32_of(io::pack(std::uint64_t{bytes.size()}), crc));
  };
  for (const auto& [key, text] : file.metadata) {
    if (key == kChecksumKey) continue;
    add(key);
    add(text);
  }
  for (const auto& [name, array] : file.arrays) {
    add(name);
    add(name_of(array.dtype()));
    std::string extents;
    for (const std::int64_t extent : array.shape()) extents += io::pack(extent);
    add(extents);
    add(io::bytes_of(packed(Context(), array)));
  }
  return std::to_string(crc);
}

ModelFile parse_model_file(const io::Source& source) {
  io::TensorFile file = io::parse_tensors(source);
  const auto entry = [&](const char* key) {
    if (!file.metadata.contains(key)) {
      source.refuse("not a voxlace model: its metadata has no ", key,
                    "; voxlace.torch.export writes one");
    }
    return file.metadata[key];
  };
  const std::int64_t version = io::parse_integer(entry(kVersionKey)).value_or(0);
  if (version < 1) source.refuse(io::in_quotes(entry(kVersionKey)), " is not a format version");
  if (version > kModelFormatVersion) {
    source.refuse("the model has format version ", version,
                  ", but this voxlace reads up to version ", kModelFormatVersion,
                  "; upgrade voxlace");
  }
  const bool has_checksum = file.metadata.contains(kChecksumKey);
  if (has_checksum ? entry(kChecksumKey) != checksum_of(file)
                   : version >= kFirstVersionWithChecksum) {
    source.refuse("the model is damaged or was edited: ",
                  has_checksum ? "its checksum does not match"
                               : "it lacks the checksum that format version 2 requires",
                  "; copy or export it again");
  }
  return {entry(kGraphKey), std::move(file.arrays), static_cast<int>(version)};
}

}  // namespace

ModelFile read_model_file(const std::filesystem::path& source) {
  const std::string name = source.string();
  for (const BuiltInModel& model : built_in_models()) {
    if (model.name == name) return parse_model_file({name, model.bytes});
  }
  std::error_code unknown;
  if (is_directory(source, unknown)) return lattice::read_export(source);
  if (!source.has_parent_path() && !source.has_extension() && !exists(source, unknown)) {
    fail<FileError>(io::printable(name), "neither a file nor one of the built-in models (",
                    io::joined(Model::built_in()), ")");
  }
  return parse_model_file({name, io::read_file(source)});
}

void write_model_file(const std::filesystem::path& path, const ModelFile& file) {
  io::TensorFile stored{
      file.weights, {{kVersionKey, std::to_string(kModelFormatVersion)}, {kGraphKey, file.graph}}};
  stored.metadata[kChecksumKey] = checksum_of(stored);
  io::write_tensors(path, stored);
}

}  // namespace voxlace::model
