#include "io/points/formats.h"
#include "io/points/ply_header.h"

namespace voxlace::io {
namespace {

/// PLY has neither half floats nor 64-bit integers: they get a type that holds them exactly.
DType storable_type(const Plan& plan, const FieldView& field) {
  const DType dtype = field.values.dtype;
  if (dtype != DType::int64 && dtype != DType::uint64) return accumulator_of(dtype);
  const std::int64_t rows = plan.first.positions.rows();
  // Later pieces may hold larger values than the first.
  if (rows == plan.count() && holds({"", DType::int32}, field.values, rows)) return DType::int32;
  if (!holds({"", DType::float64}, field.values, rows)) {
    plan.output.refuse("no PLY type holds the values of the field ", in_quotes(field.name),
                       "; write .pcd or .npy instead");
  }
  return DType::float64;
}

}  // namespace

std::unique_ptr<Encoder> encode_ply(const Plan& plan) {
  RecordLayout layout = plan.layout([&](const FieldView& f) { return storable_type(plan, f); });
  const bool is_text = plan.encoding == Encoding::text;
  std::string header = std::string("ply\nformat ") + (is_text ? "ascii" : "binary_little_endian") +
                       " 1.0\nelement vertex " + std::to_string(plan.count()) + '\n';
  for (const Column& column : layout.columns) {
    header.append("property ").append(ply_name_of(column.stored)).append(' ' + column.name + '\n');
  }
  plan.output.append(header + "end_header\n");
  return table_encoder(plan.output, std::move(layout), is_text ? std::optional(' ') : std::nullopt);
}

}  // namespace voxlace::io
