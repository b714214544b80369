#include <istream>

#include "core/parallel.h"
#include "io/points/laszip.h"
#include "io/points/laz.h"

namespace voxlace::io {
namespace {

// The LASzip record: a compressor, a chunk size, and the items that make up a point.
constexpr std::size_t kChunkSizeAt = 12;
constexpr std::size_t kItemCountAt = 32;
constexpr std::size_t kFirstItemAt = 34;
/// A type, a size and a version.
constexpr std::size_t kItemBytes = 6;
/// What every point of a wide format has.
constexpr std::uint16_t kWideItemBytes = 30;
constexpr std::uint64_t kWideItemLayers = 9;
constexpr std::uint16_t kNarrowWaveform = 9;
constexpr std::uint16_t kWithoutChunks = 1;
constexpr std::uint16_t kLayered = 3;
constexpr std::uint32_t kVaryingChunkSize = 0xffffffff;

std::size_t extra_bytes(const File& file, const LasBlock& block) {
  return block.point_size - standard_layout(file, block.point_format()).size;
}

/// LASzip trusts the items to match the point format, so they are checked here.
void check_items(const File& file, const LasBlock& block, std::string_view record) {
  const LasFormat format = las_format(file, block.point_format());
  const bool wide = format.is_wide;
  const std::size_t extra = extra_bytes(file, block);
  std::string needed;
  const auto item = [&](bool is_there, std::uint16_t type, std::uint16_t size) {
    if (is_there) needed += pack(type, size);
  };
  item(true, wide ? 10 : 6, wide ? kWideItemBytes : 20);
  item(format.has_time && !wide, 7, 8);
  item(format.has_colour, !wide ? 8 : format.has_infrared ? 12 : 11, format.has_infrared ? 8 : 6);
  item(format.has_waveform, wide ? 13 : kNarrowWaveform, 29);
  item(extra > 0, wide ? 14 : 0, extra);

  const std::size_t count = value_at<std::uint16_t>(record, kItemCountAt);
  std::string given;
  bool has_versions = record.size() == kFirstItemAt + count * kItemBytes;
  for (std::size_t at = kFirstItemAt; has_versions && at < record.size(); at += kItemBytes) {
    given += record.substr(at, 4);
    has_versions = value_at<std::uint16_t>(record, at + 4) > 0;
  }
  const auto compressor = value_at<std::uint16_t>(record, 0);
  if (!has_versions || given != needed || compressor == 0 || wide != (compressor == kLayered)) {
    file.refuse("its LASzip record does not describe point format ", block.point_format());
  }
}

/// The file as LASzip gets it: a plain header, its own record, and the compressed points.
struct Outline {
  File file;
  LasBlock block;
  std::string head{};
  /// Where the bytes that follow `head` start in the file, and where the last point must end.
  std::uint64_t body_at = block.points_at;
  std::uint64_t points_end = file.size();
  /// 0 if chunks vary or there are none, so that a thread cannot start at one.
  std::uint64_t chunk_size = 0;
};

/// Chunked points start with the place of a table, which comes after them.
void find_chunks(Outline& outline, std::uint32_t chunk_size) {
  const File& file = outline.file;
  auto table = value_at<std::uint64_t>(file.read(outline.body_at, 8), 0);
  if (table == ~std::uint64_t{0}) table = value_at<std::uint64_t>(file.read(file.size() - 8, 8), 0);
  outline.body_at += sizeof table;
  if (table < outline.body_at || table > file.size() - 8) {
    file.refuse("the file is cut off, or was never finished: it has no table of chunks");
  }
  const std::uint64_t chunks = value_at<std::uint32_t>(file.read(table, 8), 4);
  // A chunk starts with one point as it is; the last may be empty.
  if (chunks > (table - outline.body_at) / outline.block.point_size + 1) {
    file.refuse("its table of chunks is damaged");
  }
  if (outline.block.count() > chunks * chunk_size) {
    file.refuse("the file is cut off: its header declares ", outline.block.count(),
                " points, but its chunks hold at most ", chunks * chunk_size);
  }
  outline.points_end = table;
  outline.head += pack(table - outline.body_at + outline.head.size() + sizeof table);
  if (chunk_size != kVaryingChunkSize) outline.chunk_size = chunk_size;
}

/// lazrs, and so laspy, marks these waveforms as version 2, but codes them as the only one there
/// is.
void mend_waveform_version(std::string& record) {
  for (std::size_t at = kFirstItemAt; at < record.size(); at += kItemBytes) {
    if (value_at<std::uint16_t>(record, at) == kNarrowWaveform && record[at + 4] == 2)
      record[at + 4] = 1;
  }
}

Outline outline_of(const File& file, const LasBlock& block, LasRecord laszip) {
  check_items(file, block, laszip.data);
  mend_waveform_version(laszip.data);
  laszip.extended = false;
  const std::string record = format_las_record(file, laszip);
  LasBlock plain{.record_count = 1,
                 .format = block.format,
                 .point_size = block.point_size,
                 .scale = block.scale,
                 .long_count = block.count()};
  plain.header_size = plain.standard_size();
  plain.points_at = plain.header_size + record.size();
  Outline outline{file, block, format_las_block(plain) + record};
  if (value_at<std::uint16_t>(laszip.data, 0) != kWithoutChunks) {
    find_chunks(outline, value_at<std::uint32_t>(laszip.data, kChunkSizeAt));
  }
  return outline;
}

/// A chunk of a wide format has its first point, a count, and the size of each layer. LASzip adds
/// those up in 32 bits, and overruns its buffer if they wrap around.
bool layers_fit(const Outline& outline, std::uint64_t chunk) {
  const File& file = outline.file;
  const LasBlock& block = outline.block;
  const LasFormat format = las_format(file, block.point_format());
  const std::uint64_t layers = kWideItemLayers + format.has_colour + format.has_infrared +
                               format.has_waveform + extra_bytes(file, block);
  const std::uint64_t sizes_at = chunk + block.point_size + 4;
  const std::uint64_t layers_at = sizes_at + 4 * layers;
  if (layers_at > outline.points_end) return false;
  const std::string sizes = file.read(sizes_at, 4 * layers);
  std::uint64_t total = 0;
  for (std::size_t at = 0; at < sizes.size(); at += 4) total += value_at<std::uint32_t>(sizes, at);
  return total <= std::min<std::uint64_t>(outline.points_end - layers_at, UINT32_MAX);
}

class OutlineBuffer final : public std::streambuf {
 public:
  explicit OutlineBuffer(Outline outline) : outline_(std::move(outline)) {}

  [[nodiscard]] bool is_past_points() const { return in_file(position()) > outline_.points_end; }

 private:
  [[nodiscard]] std::uint64_t position() const { return start_ + (gptr() - eback()); }
  [[nodiscard]] std::uint64_t in_file(std::uint64_t at) const {
    return at - outline_.head.size() + outline_.body_at;
  }
  [[nodiscard]] std::uint64_t size() const {
    return outline_.head.size() + outline_.file.size() - outline_.body_at;
  }

  int_type underflow() override {
    start_ = position();
    if (start_ >= size()) {
      block_.clear();
    } else if (start_ < outline_.head.size()) {
      block_ = outline_.head.substr(start_);
    } else {
      block_ = outline_.file.read(in_file(start_),
                                  std::min<std::uint64_t>(kBlockBytes, size() - start_));
    }
    setg(block_.data(), block_.data(), block_.data() + block_.size());
    return block_.empty() ? traits_type::eof() : traits_type::to_int_type(block_[0]);
  }

  /// LASzip starts a chunk, wherever its table puts it, by asking for the place and then an item.
  std::streamsize xsgetn(char* bytes, std::streamsize count) override {
    const bool starts_chunk = count == kWideItemBytes && position() == told_;
    if (starts_chunk && (told_ < outline_.head.size() || !layers_fit(outline_, in_file(told_))))
      return 0;
    return std::streambuf::xsgetn(bytes, count);
  }

  pos_type seekoff(off_type offset, std::ios::seekdir from, std::ios::openmode mode) override {
    if (from == std::ios::cur && offset == 0) return told_ = position();
    return seekpos(offset + (from == std::ios::beg   ? 0
                             : from == std::ios::cur ? position()
                                                     : size()),
                   mode);
  }

  pos_type seekpos(pos_type target, std::ios::openmode /*mode*/) override {
    start_ = static_cast<off_type>(target);
    setg(nullptr, nullptr, nullptr);
    return target;
  }

  Outline outline_;
  std::string block_;
  std::uint64_t start_ = 0;
  /// The last position that was asked for.
  std::uint64_t told_ = 0;
};

class Unpacker {
 public:
  explicit Unpacker(const Outline& outline)
      : origin_(outline.file), buffer_(outline), laszip_(outline.file, outline.block) {
    laszip_.open_reader(stream_);
  }

  void read(std::uint64_t first, std::uint64_t count, std::span<char> records) {
    if (first != next_) laszip_.seek(first);
    laszip_.read(records);
    next_ = first + count;
    if (buffer_.is_past_points()) origin_.refuse("it holds fewer points than its header declares");
  }

 private:
  Origin origin_;
  OutlineBuffer buffer_;
  std::istream stream_{&buffer_};
  Laszip laszip_;
  std::uint64_t next_ = 0;
};

}  // namespace

Input decompressed_points(const File& file, const LasBlock& block, const LasRecord& laszip) {
  if (block.count() == 0) return Input(file, 0, 0);
  const Outline outline = outline_of(file, block, laszip);
  const std::uint64_t size = block.point_size;
  const bool by_chunks = outline.chunk_size > 0 && outline.chunk_size * size <= kMostLazBytesAtOnce;
  const std::uint64_t run = by_chunks ? outline.chunk_size : kBlockBytes / size;
  const std::uint64_t tasks =
      by_chunks ? std::min<std::uint64_t>(get_num_threads(), kMostLazBytesAtOnce / (run * size))
                : 1;
  std::vector<std::shared_ptr<Unpacker>> unpackers(tasks);
  unpackers[0] = std::make_shared<Unpacker>(outline);

  const auto next = [=, done = std::uint64_t{0}](std::string& records) mutable {
    const std::uint64_t count = std::min(tasks * run, block.count() - done);
    if (count == 0) return false;
    records.resize(count * size);
    parallel_for(count, run, [&](std::int64_t begin, std::int64_t end) {
      std::shared_ptr<Unpacker>& unpacker = unpackers[begin / run];
      if (!unpacker) unpacker = std::make_shared<Unpacker>(outline);
      unpacker->read(done + begin, end - begin,
                     std::span(records).subspan(begin * size, (end - begin) * size));
    });
    done += count;
    return true;
  };
  return Input::from_blocks(file.name, block.count() * size, next);
}

}  // namespace voxlace::io
