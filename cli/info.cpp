#include <algorithm>
#include <complex>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "common.h"
#include "voxlace/matrix_io.h"

namespace voxlace::cli {
namespace {

using Json = nlohmann::ordered_json;

template <class Values>
Json list_of(const Values& values) {
  return std::vector(values.begin(), values.end());
}

/// In pieces, so that a file of any size can be described.
Json describe_points(const InfoOptions& options) {
  constexpr std::int64_t kPiece = 1 << 14;
  io::PointReader reader(options.file, options.read);
  io::PointSummary summary;
  io::PointCloud piece;
  do {
    piece = reader.read(kPiece);
    summary = io::summarize(piece, summary);
  } while (piece.positions.rows() > 0);
  say_warnings(reader.warnings());

  std::vector<std::string> fields{"x", "y", "z"};
  for (const io::PointField& field : piece.fields) fields.push_back(field.name);
  return {{"kind", "points"},
          {"points", summary.points},
          {"skipped", summary.skipped},
          {"min", summary.points > 0 ? Json(summary.min) : Json()},
          {"max", summary.points > 0 ? Json(summary.max) : Json()},
          {"fields", fields}};
}

Json describe_matrix(const COO& matrix) {
  long double sum = 0;
  const auto add = [&]<class T>() {
    for (const T value : matrix.values().span<T>()) sum += std::abs(std::complex<double>(value));
  };
  visit_among<float, double, std::complex<float>, std::complex<double>>(matrix.dtype(), add);
  return {{"kind", "matrix"},
          {"rows", matrix.shape()[0]},
          {"cols", matrix.shape()[1]},
          {"nnz", matrix.nnz()},
          {"sum_abs", static_cast<double>(sum)}};
}

Json describe_ports(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json json{{"name", port.name}, {"kind", name_of(port.kind)}};
    if (port.dims > 0) json["dims"] = port.dims;
    if (port.channels > 0)
      json[port.kind == PortKind::labels ? "classes" : "channels"] = port.channels;
    if (!port.stride.empty()) json["stride"] = list_of(port.stride);
    if (!port.fields.empty()) json["fields"] = port.fields;
    if (port.dtype) {
      json["dtype"] = name_of(*port.dtype);
      json["shape"] = Json::array();
      for (const std::int64_t extent : port.shape) {
        json["shape"].push_back(extent < 0 ? Json() : Json(extent));
      }
    }
    list.push_back(json);
  }
  return list;
}

Json describe_model(const ModelInfo& model) {
  return {{"kind", "model"},
          {"version", model.format_version},
          {"inputs", describe_ports(model.inputs)},
          {"outputs", describe_ports(model.outputs)},
          {"classes", model.classes},
          {"voxel_size", model.voxel_size.empty() ? Json() : list_of(model.voxel_size)},
          {"parameters", model.parameters},
          {"operators", model.operators},
          {"relations", model.relations},
          {"layers", model.layers}};
}

/// JSON without its quotes and outer brackets.
std::string plain(const Json& value) {
  if (value.is_null() || (value.is_structured() && value.empty())) return "none";
  if (value.is_string()) {
    const std::string escaped = value.dump();
    return escaped.substr(1, escaped.size() - 2);
  }
  if (!value.is_structured()) return value.dump();
  std::string text;
  for (const auto& item : value.items()) {
    if (!text.empty()) text += value.is_array() && item.value().is_object() ? "; " : ", ";
    text += (value.is_object() ? item.key() + ' ' : "") + plain(item.value());
  }
  return text;
}

}  // namespace

int info(const InfoOptions& options) {
  std::error_code unknown;
  const bool is_model = io::extension_of(options.file) == kTensorExtension ||
                        fs::is_directory(options.file, unknown) ||
                        std::ranges::count(Model::built_in(), options.file.string()) > 0;
  const Json description = is_model ? describe_model(Model(options.file).info())
                           : io::holds_matrix(options.file)
                               ? describe_matrix(io::read_matrix(options.file, options.read))
                               : describe_points(options);
  if (options.json) {
    std::cout << description.dump() << '\n';
    return 0;
  }
  for (const auto& item : description.items()) {
    std::cout << std::left << std::setw(12) << item.key() << plain(item.value()) << '\n';
  }
  return 0;
}

}  // namespace voxlace::cli
