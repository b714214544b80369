#include "io/points/colours.h"
#include "io/points/formats.h"
#include "io/points/ply_elements.h"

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

class PlyEncoder final : public Encoder {
 public:
  explicit PlyEncoder(const Plan& plan)
      : output_(plan.output),
        is_text_(plan.encoding == Encoding::text),
        layout_(with_byte_colours(
            plan, plan.layout([&](const FieldView& f) { return storable_type(plan, f); }))),
        table_(table_encoder(output_, layout_, is_text_ ? std::optional(' ') : std::nullopt)) {
    PlyHeader header = open_elements(plan);
    PlyElement& vertex = header.elements[header.vertex_index()];
    has_lists_ = vertex.has_lists();
    std::vector<PlyProperty> plain;
    plain.reserve(layout_.columns.size());
    for (const Column& column : layout_.columns) plain.push_back({column.name, column.stored});
    vertex.properties.insert(vertex.properties.begin(), plain.begin(), plain.end());
    output_.append(format_ply_header(header));
    if (copier_) copier_->copy_before_vertices(std::bind_front(&Output::append, &output_));
  }

  void write(std::span<const FieldView> fields, std::int64_t rows) override {
    if (!has_lists_) return table_->write(fields, rows);
    encode_records(output_, layout_, fields, rows, [&](std::span<char> block) {
      std::string bytes;
      for (std::size_t at = 0; at < block.size(); at += layout_.size) {
        const std::string_view record(&block[at], layout_.size);
        if (is_text_) {
          append_lines(bytes, record, layout_, ' ');
          bytes.back() = ' ';
        } else {
          bytes += record;
        }
        copier_->copy_vertex_lists(bytes);
      }
      output_.append(bytes);
    });
  }

  void finish() override {
    if (copier_) copier_->copy_after_vertices(std::bind_front(&Output::append, &output_));
  }

 private:
  /// Returns the header, less the vertices' plain values. Faces number the vertices, so they mean
  /// nothing once points have been added or removed.
  PlyHeader open_elements(const Plan& plan) {
    PlyHeader alone{.encoding = is_text_ ? PlyEncoding::ascii : PlyEncoding::little_endian,
                    .elements = {{"vertex", plan.count()}}};
    if (!plan.first.ply) return alone;
    const auto& [bytes, source] = *plan.first.ply;
    PlyHeader kept =
        copier_.emplace(source ? *source : File("the input's PLY elements", bytes), is_text_)
            .header();
    if (kept.elements[kept.vertex_index()].count == plan.count()) return kept;
    copier_.reset();
    alone.comments = std::move(kept.comments);
    return alone;
  }

  Output& output_;
  bool is_text_;
  RecordLayout layout_;
  std::unique_ptr<Encoder> table_;
  std::optional<PlyCopier> copier_;
  bool has_lists_ = false;
};

}  // namespace

std::unique_ptr<Encoder> encode_ply(const Plan& plan) { return std::make_unique<PlyEncoder>(plan); }

}  // namespace voxlace::io
