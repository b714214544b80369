#include "io/points/formats.h"
#include "io/points/las_extra_bytes.h"
#include "io/points/las_layout.h"
#include "io/points/laz.h"

namespace voxlace::io {
namespace {

/// These describe where compressed points lie in this file, and would mislead in another.
bool is_about_storage(const LasRecord& record) {
  constexpr LasRecordKind kSpatialIndex{"LAStools", 30};
  return kLaszipRecord(record) || kSpatialIndex(record) || record.user == "copc";
}

/// Extra bytes that no record describes become a field each.
RecordLayout point_layout(const File& file, const LasHeader& header, std::size_t point_size) {
  RecordLayout layout = scaled_layout(file, header);
  std::set<std::string> names = names_in(layout);
  for (const ExtraBytes& attribute : described_extra_bytes(header, names)) {
    if (layout.size + attribute.layout.size > point_size) break;
    for (const Column& column : attribute.layout.columns) {
      layout.columns.emplace_back(column).offset += layout.size;
    }
    layout.size += attribute.layout.size;
  }
  check_field_count(file, layout.columns.size() + point_size - layout.size);
  for (int i = 0; layout.size < point_size; ++i) {
    layout.add(claim_name("extra_byte_" + std::to_string(i), names), DType::uint8);
  }
  return layout;
}

/// Up to the extended records, if there are any.
Input stored_points(const File& file, const LasBlock& block) {
  std::uint64_t end = file.size();
  for (const std::uint64_t later :
       {block.waveforms_at, block.extended_record_count > 0 ? block.extended_records_at : 0}) {
    if (later > block.points_at || (later == block.points_at && block.count() == 0)) {
      end = std::min(end, later);
    }
  }
  return Input(file, block.points_at, end - block.points_at);
}

}  // namespace

std::unique_ptr<Decoder> decode_las(const File& file, const ReadOptions& /*options*/) {
  const LasBlock block = read_las_block(file);
  check_point_count(file, block.count());
  auto decoder = std::make_unique<TableDecoder>(block.count());
  Contents& contents = decoder->contents;
  LasHeader& header = contents.las.emplace(LasHeader{
      block.minor_version, block.point_format(), block.scale, block.offset,
      read_las_records(file, block, contents.warnings), block.identity(), block.time_offset});
  const RecordLayout layout = point_layout(file, header, block.point_size);

  if (block.format == block.point_format()) {
    Input points = stored_points(file, block);
    if (const std::uint64_t room = points.left() / layout.size; room > block.count()) {
      contents.warnings.push_back("it has room for " + std::to_string(room) + " points; only the " +
                                  std::to_string(block.count()) +
                                  " that its header declares were read");
    }
    decoder->add(std::move(points), layout);
  } else {
    const auto laszip = std::ranges::find_if(header.records, kLaszipRecord);
    if (laszip == header.records.end())
      file.refuse("its points are compressed, but no record says how");
    contents.count_is_checked = false;
    decoder->add(decompressed_points(file, block, *laszip), layout);
  }
  std::erase_if(header.records, is_about_storage);
  return decoder;
}

}  // namespace voxlace::io
