#include "io/points/las_plan.h"

#include <cmath>

#include "io/points/colours.h"
#include "io/points/las_extra_bytes.h"
#include "io/points/las_header.h"
#include "io/points/las_layout.h"

namespace voxlace::io {
namespace {

/// Other programs write "GpsTime" for gps_time.
std::string squashed(const std::string& name) {
  std::string letters = lowered(name);
  std::erase_if(letters, [](char c) { return c == '_' || c == ' '; });
  return letters;
}

/// Seven digits of each axis's extent, and millimetres unless the cloud spans continents.
LasHeader new_header(const Plan& plan) {
  constexpr double kWidestExtent = 4.29e7;
  const auto has = [&](const char* name) {
    return std::ranges::any_of(plan.fields,
                               [&](const FieldView& f) { return lowered(f.name) == name; });
  };
  const bool has_colour = has("red") && has("green") && has("blue");
  LasHeader header{.point_format = !has_colour ? 6 : has("nir") ? 8 : 7};
  for (int axis = 0; axis < 3; ++axis) {
    const double extent = plan.all.max[axis] - plan.all.min[axis];
    if (extent > kWidestExtent) {
      plan.output.refuse(column_name(axis), " runs from ", plan.all.min[axis], " to ",
                         plan.all.max[axis], ", which is more than LAS holds in centimetres; ",
                         "remove the stray points, or write another format");
    }
    const double digits = std::clamp(7 - std::floor(std::log10(extent)), 3.0, 7.0);
    header.scale[axis] = 1 / std::pow(10, extent > 4e6 ? 2 : digits);
    header.offset[axis] = std::round(plan.all.min[axis] + extent / 2);
  }
  return header;
}

class Placement {
 public:
  explicit Placement(const Plan& plan)
      : plan_(plan),
        header_(plan.first.las ? *plan.first.las : new_header(plan)),
        standard_(scaled_layout(plan.output, header_)),
        layout_{std::vector<Column>(plan.fields.size()), standard_.size} {}

  LasPlan place() && {
    std::set<std::string> names = names_in(standard_);
    for (const ExtraBytes& attribute : described_extra_bytes(header_, names)) keep(attribute);
    for (const Column& column : standard_.columns) fill(column);
    for (std::size_t i = 0; i < plan_.fields.size(); ++i) {
      if (is_placed(i)) continue;
      const auto& [name, values] = plan_.fields[i];
      // A float "intensity", say, does not fit the standard field that has its name.
      const bool is_standard = std::ranges::count(standard_.columns, name, &Column::name) > 0;
      const std::string suffix = is_standard ? '_' + std::string(name_of(values.dtype)) : "";
      add(new_extra_bytes(name + suffix, values.dtype, taken_), {i});
    }

    std::erase_if(header_.records, kExtraBytesRecord);
    if (!descriptors_.empty()) {
      header_.records.push_back(
          {std::string(kExtraBytesRecord.user), kExtraBytesRecord.id, "Extra bytes", descriptors_});
    }
    return {std::move(header_), std::move(layout_)};
  }

 private:
  [[nodiscard]] bool is_placed(std::size_t field) const {
    return !layout_.columns[field].name.empty();
  }

  template <class Matches>
  [[nodiscard]] std::optional<std::size_t> find_unplaced(const Matches& matches) const {
    for (std::size_t i = 0; i < plan_.fields.size(); ++i) {
      if (!is_placed(i) && matches(plan_.fields[i])) return i;
    }
    return {};
  }

  void add(const ExtraBytes& attribute, const std::vector<std::size_t>& fields) {
    for (std::size_t i = 0; i < fields.size(); ++i) {
      Column& column = layout_.columns[fields[i]] = attribute.layout.columns[i];
      column.offset += layout_.size;
      taken_.insert(column.name);
    }
    layout_.size += attribute.layout.size;
    descriptors_ += attribute.descriptor;
  }

  /// An attribute of the input stays as it was described, if the cloud still has it.
  void keep(const ExtraBytes& attribute) {
    std::vector<std::size_t> fields;
    for (const Column& column : attribute.layout.columns) {
      const auto field = find_unplaced([&](const FieldView& f) {
        return f.name == column.name && f.values.dtype == column.dtype();
      });
      if (!field) return;
      fields.push_back(*field);
    }
    if (!fields.empty()) add(attribute, fields);
  }

  /// With the cloud's own header, a value that does not fit its field is an error later on.
  void fill(const Column& column) {
    const auto column_for = [&](const FieldView& f) {
      Column scaled = column;
      if (is_colour(column.name) || column.name == "nir")
        scaled.scaling = las_colour_scaling(plan_, f);
      return scaled;
    };
    const auto fits = [&](const FieldView& f) {
      return holds(column_for(f), f.values, plan_.first.positions.rows());
    };
    auto field = find_unplaced([&](const FieldView& f) {
      return f.name == column.name && (plan_.first.las || column.scaling || fits(f));
    });
    if (!field) {
      field = find_unplaced(
          [&](const FieldView& f) { return squashed(f.name) == squashed(column.name) && fits(f); });
    }
    if (field) layout_.columns[*field] = column_for(plan_.fields[*field]);
  }

  const Plan& plan_;
  LasHeader header_;
  RecordLayout standard_;
  RecordLayout layout_;
  std::set<std::string> taken_ = names_in(standard_);
  std::string descriptors_;
};

}  // namespace

LasPlan plan_las(const Plan& plan) { return Placement(plan).place(); }

}  // namespace voxlace::io
