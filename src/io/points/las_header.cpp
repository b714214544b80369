#include "io/points/las_header.h"

#include <cmath>

#include "io/points/las_layout.h"

namespace voxlace::io {
namespace {

/// Calls `use` with every member, in the file's order.
template <class Block, class Use>
auto with_members(Block& b, const Use& use) {
  return use(b.signature, b.source_id, b.global_encoding, b.project_id, b.major_version,
             b.minor_version, b.system, b.software, b.day_and_year, b.header_size, b.points_at,
             b.record_count, b.format, b.point_size, b.short_count, b.short_counts_by_return,
             b.scale, b.offset, b.bounds, b.waveforms_at, b.extended_records_at,
             b.extended_record_count, b.long_count, b.long_counts_by_return, b.latest_time,
             b.earliest_time, b.time_offset);
}

void unpack_block(std::string_view bytes, LasBlock& block) {
  with_members(block, [&](auto&... members) { unpack(bytes, members...); });
}

constexpr std::size_t kIdentityAt = 4;
constexpr std::size_t kIdentityBytes = 90;

struct RecordRun {
  std::uint64_t at;
  std::uint64_t end;
  std::uint32_t count;
  bool extended;
};

/// `budget` is the number of bytes that records may still take.
void read_run(const File& file, RecordRun run, std::uint64_t& budget,
              std::vector<LasRecord>& records, std::vector<std::string>& warnings) {
  const std::size_t length_size = run.extended ? 8 : 2;
  const std::size_t head_size = 52 + length_size;
  for (std::uint32_t i = 0; i < run.count; ++i) {
    const bool has_head = run.at <= run.end && run.end - run.at >= head_size;
    const std::string head = has_head ? file.read(run.at, head_size) : std::string(head_size, '\0');
    const std::uint64_t length =
        run.extended ? value_at<std::uint64_t>(head, 20) : value_at<std::uint16_t>(head, 20);
    if (!has_head || length > run.end - run.at - head_size) {
      warnings.push_back("only " + std::to_string(i) + " of its " + std::to_string(run.count) +
                         (run.extended ? " extended" : " variable-length") + " records are whole");
      return;
    }
    LasRecord record{unpadded(std::span(head).subspan(2, 16)),
                     value_at<std::uint16_t>(head, 18),
                     unpadded(std::span(head).last(32)),
                     {},
                     run.extended};
    if (run.extended && head_size + length > budget && length > kBlockBytes) {
      warnings.push_back("the extended record " + in_quotes(record.user) +
                         " is beyond kMaxHeaderBytes, and was left out");
    } else {
      if (head_size + length > budget) {
        file.refuse("its records are beyond kMaxHeaderBytes, ", kMaxHeaderBytes);
      }
      budget -= head_size + length;
      record.data = file.read(run.at + head_size, length);
      records.push_back(std::move(record));
    }
    run.at += head_size + length;
  }
}

}  // namespace

std::string LasBlock::identity() const {
  return format_las_block(*this).substr(kIdentityAt, kIdentityBytes);
}

void LasBlock::set_identity(std::string_view bytes) {
  unpack_block(pack(signature).append(bytes.substr(0, kIdentityBytes)), *this);
}

LasBlock read_las_block(const File& file) {
  LasBlock block{.minor_version = LasBlock::kNewestVersion};
  const std::string bytes =
      file.read(0, std::min<std::uint64_t>(file.size(), block.standard_size()));
  if (!pack(block.signature).starts_with(bytes.substr(0, block.signature.size()))) {
    file.refuse("not a LAS file: it does not start with LASF");
  }
  block.set_identity(bytes.substr(std::min(kIdentityAt, bytes.size())));
  if (block.major_version != 1 || block.minor_version > LasBlock::kNewestVersion) {
    file.refuse("LAS ", +block.major_version, '.', +block.minor_version, " is not supported");
  }
  // Some writers of 1.3 leave out the member that it added.
  const std::size_t size = block.minor_version == 3 && value_at<std::uint16_t>(bytes, 94) < 235
                               ? LasBlock{.minor_version = 2}.standard_size()
                               : block.standard_size();
  if (bytes.size() < size) file.refuse("the file is cut off in its header");
  unpack_block(bytes.substr(0, size), block);

  if (block.header_size < size || block.points_at < block.header_size) {
    file.refuse("the header gives its own size as ", block.header_size,
                " and the points' start as ", block.points_at, ", which cannot be");
  }
  if (block.points_at > file.size()) file.refuse("the file is cut off before its points");
  const std::size_t least = standard_layout(file, block.point_format()).size;
  if (block.point_size < least) {
    file.refuse("point format ", block.point_format(), " needs ", least,
                " bytes, but the header gives it ", block.point_size);
  }
  for (int axis = 0; axis < 3 && block.count() > 0; ++axis) {
    if (std::isnormal(block.scale[axis]) && std::isfinite(block.offset[axis])) continue;
    file.refuse(column_name(axis), " has scale ", block.scale[axis], " and offset ",
                block.offset[axis]);
  }
  return block;
}

std::string format_las_block(const LasBlock& block) {
  return with_members(block, [](const auto&... members) { return pack(members...); })
      .substr(0, block.standard_size());
}

std::vector<LasRecord> read_las_records(const File& file, const LasBlock& block,
                                        std::vector<std::string>& warnings) {
  std::vector<LasRecord> records;
  std::uint64_t budget = kMaxHeaderBytes;
  read_run(file, {block.header_size, block.points_at, block.record_count, false}, budget, records,
           warnings);
  // Version 1.3 has one extended record at most, for waveforms.
  const RecordRun run =
      block.minor_version == 3
          ? RecordRun{block.waveforms_at, file.size(), 1, true}
          : RecordRun{block.extended_records_at, file.size(), block.extended_record_count, true};
  if (run.at >= block.points_at) read_run(file, run, budget, records, warnings);
  return records;
}

std::string format_las_record(const Origin& origin, const LasRecord& record) {
  const std::uint64_t length = record.data.size();
  if (!record.extended) {
    origin.check_limit(length, "bytes of the record " + in_quotes(record.user), "what LAS holds",
                       0xffff);
  }
  return pack(std::uint16_t{0}, padded<16>(record.user), record.id) +
         pack(length).substr(0, record.extended ? 8 : 2) + pack(padded<32>(record.description)) +
         record.data;
}

}  // namespace voxlace::io
