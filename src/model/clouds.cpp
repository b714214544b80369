// Between point clouds and a model's inputs and outputs.

#include "model/clouds.h"

#include <algorithm>
#include <utility>

#include "io/points/asprs.h"
#include "io/points/cloud.h"
#include "io/points/formats.h"
#include "io/text.h"
#include "io/values.h"

namespace voxlace {

bool starts_from_points(const Model& model) {
  const std::vector<Port>& ports = model.info().inputs;
  return std::ranges::count(ports, PortKind::points, &Port::kind) == 1 &&
         std::ranges::all_of(ports, [](const Port& port) {
           return port.kind == PortKind::points ? port.dims == 3 : port.per_point;
         });
}

bool takes_point_tensor(const Model& model) {
  const std::vector<Port>& ports = model.info().inputs;
  return ports.size() == 1 && ports[0].dtype && is_float(*ports[0].dtype) &&
         (ports[0].shape == Shape{-1, 3} || ports[0].shape == Shape{-1, 4});
}

ModelValues inputs_from(const Model& model, const io::PointCloud& cloud,
                        const CloudOptions& options) {
  return model::named_inputs(model, model::point_arrays(model, cloud, options));
}

const Port* point_output(const Model& model) {
  for (const PortKind kind : {PortKind::labels, PortKind::array}) {
    for (const Port& port : model.info().outputs) {
      if (port.per_point && port.kind == kind) return &port;
    }
  }
  return nullptr;
}

namespace model {
namespace {

Array fields_as_channels(const io::PointCloud& cloud, const std::vector<std::string>& names) {
  Array feats = Context().empty({cloud.positions.rows(), std::ssize(names)}, DType::float32);
  for (std::size_t channel = 0; channel < names.size(); ++channel) {
    const io::PointField* const field = cloud.find(names[channel]);
    if (field == nullptr) {
      fail<ValueError>("model", "it needs the field ", io::in_quotes(names[channel]),
                       ", which the file lacks");
    }
    const Array values = packed(Context(), field->values);
    io::visit_real(values.dtype(), [&]<class T>() {
      std::size_t at = channel;
      for (const T value : values.span<T>()) {
        feats.data<float>()[std::exchange(at, at + names.size())] = static_cast<float>(value);
      }
    });
  }
  return feats;
}

Array point_tensor(const Model& model, const io::PointCloud& cloud, const CloudOptions& options) {
  if (!takes_point_tensor(model)) {
    fail<ValueError>("model",
                     "a point file fills only a lone float tensor of shape (N, 3) or (N, 4)");
  }
  Array positions = positions_for(model, cloud, options);
  if (model.info().inputs[0].shape.back() == 3) return positions;
  const Context host;
  Array rows = host.empty({positions.rows(), 4}, positions.dtype());
  copy_into(host, positions, rows.slice(1, 0, 3));
  copy_into(host, fields_as_channels(cloud, {"intensity"}), rows.slice(1, 3, 4));
  return rows;
}

}  // namespace

std::optional<std::int32_t> ground_label(const Model& model) {
  const std::vector<std::string>& classes = model.info().classes;
  const auto found = std::ranges::find(classes, "ground");
  if (found == classes.end()) return {};
  return static_cast<std::int32_t>(found - classes.begin());
}

void check_maps_points_to_points(const Model& model) {
  if (!starts_from_points(model)) {
    fail<ValueError>("model", "it does not start from points alone, so it takes no point file");
  }
  if (point_output(model) == nullptr) {
    fail<ValueError>("model", "it has no output with a row for each point");
  }
}

const Port& points_input(const Model& model) {
  return *std::ranges::find(model.info().inputs, PortKind::points, &Port::kind);
}

std::vector<Array> point_arrays(const Model& model, const io::PointCloud& cloud,
                                const CloudOptions& options) {
  std::vector<Array> arrays;
  for (const Port& port : model.info().inputs) {
    if (port.kind == PortKind::tensor) {
      arrays.push_back(point_tensor(model, cloud, options));
    } else {
      arrays.push_back(port.kind == PortKind::points ? positions_for(model, cloud, options)
                                                     : fields_as_channels(cloud, port.fields));
    }
  }
  return arrays;
}

ModelValues named_inputs(const Model& model, const std::vector<Array>& arrays) {
  const std::vector<Port>& ports = model.info().inputs;
  if (arrays.size() != ports.size()) {
    fail<ValueError>("model", "it has ", ports.size(), " inputs, not ", arrays.size());
  }
  ModelValues inputs;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const bool is_points = ports[i].kind == PortKind::points;
    inputs.emplace(ports[i].name, is_points ? ModelValue(Points{arrays[i]}) : arrays[i]);
  }
  return inputs;
}

Array run_on_points(const Context& ctx, const Model& model, const std::vector<Array>& arrays) {
  const ModelValues outputs = model.run(ctx, named_inputs(model, arrays));
  return to_host(ctx, std::get<Array>(outputs.at(point_output(model)->name)));
}

ResultWriter::ResultWriter(Model model, const io::File& input, const std::filesystem::path& path,
                           const io::PointSummary& all, FileOptions options)
    : model_(std::move(model)),
      options_(std::move(options)),
      keeper_(io::WordKeeper::between(input, options_.read, path)) {
  if (!keeper_) writer_.emplace(path, all);
  if (point_output(model_)->kind == PortKind::labels &&
      io::point_format_of({path.string()}).result == io::ResultForm::field_and_class) {
    ground_ = ground_label(model_);
  }
}

void ResultWriter::write(io::PointCloud piece, const Array& result) {
  if (options_.inspect) options_.inspect(piece, result);
  summary_.points += result.rows();
  summary_.units = units_for(piece, options_.cloud);
  if (ground_) {
    summary_.changed = summary_.changed.value_or(0) +
                       io::assign_ground_class(piece, result, *ground_, options_.cloud.reclassify);
  }
  const Port& port = *point_output(model_);
  const std::string name = port.kind == PortKind::labels ? "label" : port.name;
  keeper_ ? keeper_->write(io::with_result(piece, result, name))
          : writer_->write_result(piece, result, name);
}

FileSummary ResultWriter::finish(std::int64_t tiles, std::vector<std::string> warnings) {
  keeper_ ? keeper_->finish(warnings) : writer_->finish();
  summary_.tiles = tiles;
  summary_.warnings = std::move(warnings);
  return summary_;
}

}  // namespace model
}  // namespace voxlace
