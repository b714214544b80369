#include "voxlace/io.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "io.h"

namespace voxlace::python {
namespace {

// Headers cross as tuples of their members.
using Fields = std::vector<std::pair<std::string, nb::any>>;
using Triple = std::array<double, 3>;
using Record = std::tuple<nb::bytes, std::uint16_t, nb::bytes, nb::bytes, bool>;
using Las = std::tuple<int, int, Triple, Triple, std::vector<Record>, nb::bytes, std::uint16_t>;
using Pcd = std::tuple<std::int64_t, std::int64_t, std::array<double, 7>>;

nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }
std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

Las to_python(const io::LasHeader& las) {
  std::vector<Record> records;
  records.reserve(las.records.size());
  for (const auto& [user, id, description, data, extended] : las.records) {
    records.emplace_back(to_bytes(user), id, to_bytes(description), to_bytes(data), extended);
  }
  return {las.minor_version, las.point_format,       las.scale,      las.offset,
          records,           to_bytes(las.identity), las.time_offset};
}

io::LasHeader to_header(const Las& las) {
  const auto& [minor_version, point_format, scale, offset, records, identity, time_offset] = las;
  io::LasHeader header{minor_version,       point_format, scale, offset, {},
                       to_string(identity), time_offset};
  for (const auto& [user, id, description, data, extended] : records) {
    header.records.push_back(
        {to_string(user), id, to_string(description), to_string(data), extended});
  }
  return header;
}

/// The positions, the fields, the warnings, the headers and the shapes.
std::tuple<nb::any, Fields, std::vector<std::string>, std::optional<Las>, std::optional<Pcd>,
           std::optional<nb::bytes>, io::FieldShapes>
read_points(const Place& place, const std::filesystem::path& path, nb::handle columns,
            std::vector<std::string> names, nb::handle decimal) {
  const io::ReadOptions options = to_read_options(columns, std::move(names), decimal);
  const io::PointCloud cloud =
      place.run([&](const Context& /*ctx*/) { return io::read_points(path, options); });
  Fields fields;
  for (const auto& [name, values] : cloud.fields)
    fields.emplace_back(name, place.to_python(values));
  std::optional<Las> las;
  std::optional<Pcd> pcd;
  std::optional<nb::bytes> ply;
  if (cloud.las) las = to_python(*cloud.las);
  if (cloud.pcd) pcd = {cloud.pcd->width, cloud.pcd->height, cloud.pcd->viewpoint};
  if (cloud.ply) ply = to_bytes(cloud.ply->bytes);
  return {place.to_python(cloud.positions), fields, cloud.warnings, las, pcd, ply, cloud.shapes};
}

void write_points(const std::filesystem::path& path, nb::handle positions, const Fields& fields,
                  const std::optional<Las>& las, const std::optional<Pcd>& pcd,
                  const std::optional<nb::bytes>& ply, const io::FieldShapes& shapes,
                  nb::handle encoding) {
  io::PointCloud cloud{to_array(positions, "positions")};
  for (const auto& [name, values] : fields) cloud.fields.push_back({name, to_array(values, name)});
  if (las) cloud.las = to_header(*las);
  if (pcd) cloud.pcd = {std::get<0>(*pcd), std::get<1>(*pcd), std::get<2>(*pcd)};
  if (ply) cloud.ply = {to_string(*ply)};
  cloud.shapes = shapes;
  io::WriteOptions options;
  if (!encoding.is_none()) {
    options.encoding = static_cast<io::Encoding>(
        to_choice(encoding, "encoding", {"binary", "text", "compressed"}));
  }
  const nb::gil_scoped_release released;
  io::write_points(path, cloud, options);
}

void bind(nb::module_& module) {
  module.def("read_points", read_points, "place"_a, "path"_a, "columns"_a.none(), "fields"_a,
             "decimal"_a.none());
  module.def("write_points", write_points, "path"_a, "positions"_a.none(), "fields"_a,
             "las"_a.none(), "pcd"_a.none(), "ply"_a.none(), "shapes"_a, "encoding"_a.none());
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
