#include "io/zip.h"

#include "io/compression.h"

namespace voxlace::io {
namespace {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

constexpr std::string_view kMemberMark = "PK\3\4";
constexpr std::string_view kEntryMark = "PK\1\2";
constexpr std::string_view kEndMark = "PK\5\6";
constexpr std::string_view kWideEndMark = "PK\6\6";
constexpr std::string_view kLocatorMark = "PK\6\7";

// The fixed parts of those records.
constexpr std::size_t kMemberBytes = 30;
constexpr std::size_t kEntryBytes = 46;
constexpr std::size_t kEndBytes = 22;
constexpr std::size_t kWideEndBytes = 56;
constexpr std::size_t kLocatorBytes = 20;

// A fuzzer cannot mend a checksum, and would never get past one.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool kComparesChecksums = false;
#else
constexpr bool kComparesChecksums = true;
#endif

constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;

/// In a 32-bit size or offset: the value is in the "zip64" extra field.
constexpr uint32_t kSeeWide = 0xffffffff;
constexpr uint16_t kWideField = 1;
constexpr uint16_t kWideVersion = 45;

std::string read_directory(const File& file) {
  constexpr std::size_t kLongestComment = 0xffff;
  const uint64_t tail_size =
      std::min<uint64_t>(file.size(), kLocatorBytes + kEndBytes + kLongestComment);
  const std::string tail = file.read(file.size() - tail_size, tail_size);
  const std::size_t end = tail.rfind(kEndMark);
  if (end == std::string::npos || tail.size() - end < kEndBytes) {
    file.refuse("not an .npz file, or it is cut off: it does not end as a zip archive does");
  }
  uint64_t size = value_at<uint32_t>(tail, end + 12);
  uint64_t offset = value_at<uint32_t>(tail, end + 16);
  if (end >= kLocatorBytes && tail.substr(end - kLocatorBytes).starts_with(kLocatorMark)) {
    const auto wide_end = value_at<uint64_t>(tail, end - kLocatorBytes + 8);
    unpack(file.read(wide_end, kWideEndBytes).substr(40), size, offset);
  }
  file.check_limit(size, "bytes of directory", "kMaxHeaderBytes", kMaxHeaderBytes);
  return file.read(offset, size);
}

void widen(ZipMember& member, std::string_view extra) {
  while (extra.size() >= 4 && value_at<uint16_t>(extra, 0) != kWideField) {
    extra.remove_prefix(std::min<std::size_t>(extra.size(), 4 + value_at<uint16_t>(extra, 2)));
  }
  std::size_t at = 4;
  for (uint64_t* const value : {&member.size, &member.packed_size, &member.offset}) {
    if (*value != kSeeWide) continue;
    *value = value_at<uint64_t>(extra, at);
    at += sizeof(uint64_t);
  }
}

/// What a member's header and its entry in the directory share, up to the length of `extra`.
std::string describe(const ZipMember& member, std::string_view extra) {
  constexpr uint16_t kUtf8Name = 1 << 11;
  constexpr uint32_t kStartOf1980 = 0x00210000;
  return pack(kWideVersion, kUtf8Name, member.method, kStartOf1980, member.crc, kSeeWide, kSeeWide,
              static_cast<uint16_t>(member.name.size()), static_cast<uint16_t>(extra.size()));
}

std::string header_of(const ZipMember& member) {
  const std::string extra = pack(kWideField, uint16_t{16}, member.size, member.packed_size);
  return std::string(kMemberMark) + describe(member, extra) + member.name + extra;
}

std::string entry_of(const ZipMember& member) {
  const std::string extra =
      pack(kWideField, uint16_t{24}, member.size, member.packed_size, member.offset);
  const std::string no_comment_or_attributes(10, '\0');
  return std::string(kEntryMark) + pack(kWideVersion) + describe(member, extra) +
         no_comment_or_attributes + pack(kSeeWide) + member.name + extra;
}

}  // namespace

ZipReader::ZipReader(File file) : file_(std::move(file)) {
  Input directory(File(file_.name, read_directory(file_)));
  while (directory.left() > 0) {
    const std::string entry(directory.take(kEntryBytes));
    if (!entry.starts_with(kEntryMark)) file_.refuse("the archive's directory is damaged");
    if ((value_at<uint16_t>(entry, 8) & 1) != 0) file_.refuse("the archive is encrypted");
    ZipMember member{.name = std::string(directory.take(value_at<uint16_t>(entry, 28))),
                     .offset = value_at<uint32_t>(entry, 42),
                     .size = value_at<uint32_t>(entry, 24),
                     .packed_size = value_at<uint32_t>(entry, 20),
                     .crc = value_at<uint32_t>(entry, 16),
                     .method = value_at<uint16_t>(entry, 10)};
    widen(member, directory.take(value_at<uint16_t>(entry, 30)));
    directory.skip(value_at<uint16_t>(entry, 32));
    members_.push_back(std::move(member));
    file_.check_limit(members_.size(), "arrays", "kMaxFields", kMaxFields);
  }
}

const ZipMember* ZipReader::find(std::string_view name) const {
  const auto found = std::ranges::find(members_, name, &ZipMember::name);
  return found == members_.end() ? nullptr : &*found;
}

Input ZipReader::open(const ZipMember& member) {
  const std::string name = in_quotes(member.name);
  if (member.method != kStored && member.method != kDeflated) {
    file_.refuse(name, " is compressed by method ", member.method, "; only deflate is supported");
  }
  const std::string header = file_.read(member.offset, kMemberBytes);
  const uint64_t start = member.offset + kMemberBytes + value_at<uint16_t>(header, 26) +
                         value_at<uint16_t>(header, 28);
  Input packed(file_, start, member.packed_size);
  const uint64_t most = packed.left() * (member.method == kStored ? 1 : kBestDeflateRatio);
  if (!header.starts_with(kMemberMark) || member.size > most) {
    file_.refuse(name, " is damaged or cut off: it cannot hold ", member.size, " bytes");
  }
  check_expansion(file_, opened_bytes_ += member.size);

  Input contents = member.method == kStored
                       ? std::move(packed)
                       : Input(file_.name, member.size, inflating(std::move(packed)));
  return {file_.name, member.size,
          [contents, name, member, crc = uint32_t{0}](std::span<char> target) mutable {
            const auto count =
                std::min<uint64_t>({target.size(), kBlockBytes, member.size - contents.position()});
            const std::string_view bytes = contents.take(count);
            crc = crc32_of(bytes, crc);
            if (contents.position() == member.size && crc != member.crc && kComparesChecksums) {
              contents.refuse(name, " is damaged: its checksum is wrong");
            }
            return bytes.copy(target.data(), count);
          }};
}

uint64_t ZipWriter::start(std::string name) {
  output_.check_limit(name.size(), "bytes in a name", "the zip format's limit", 0xffff);
  members_.push_back({.name = std::move(name), .offset = end_});
  return end_ + header_of(members_.back()).size();
}

void ZipWriter::add(std::string name, std::initializer_list<std::string_view> parts) {
  const uint64_t data = start(std::move(name));
  ZipMember& member = members_.back();
  member.method = kDeflated;
  output_.write_at(member.offset, header_of(member));
  Deflater deflater(output_, Deflater::Wrapper::none);
  for (const std::string_view part : parts) {
    deflater.append(part);
    member.crc = crc32_of(part, member.crc);
    member.size += part.size();
  }
  deflater.finish();
  end_ = output_.size();
  member.packed_size = end_ - data;
}

std::size_t ZipWriter::reserve(std::string name, uint64_t size) {
  end_ = start(std::move(name)) + size;
  return members_.size() - 1;
}

void ZipWriter::append(std::size_t index, std::string_view bytes) {
  ZipMember& member = members_[index];
  output_.write_at(member.offset + header_of(member).size() + member.size, bytes);
  member.crc = crc32_of(bytes, member.crc);
  member.packed_size = member.size += bytes.size();
}

void ZipWriter::finish() {
  std::string tail;
  for (const ZipMember& member : members_) {
    output_.write_at(member.offset, header_of(member));
    tail += entry_of(member);
  }
  const uint64_t count = members_.size();
  const uint64_t size = tail.size();
  constexpr uint32_t kFirstDisk = 0;
  tail.append(kWideEndMark)
      .append(pack(uint64_t{kWideEndBytes - 12}, kWideVersion, kWideVersion, kFirstDisk, kFirstDisk,
                   count, count, size, end_));
  tail.append(kLocatorMark).append(pack(kFirstDisk, end_ + size, uint32_t{1}));
  tail.append(kEndMark).append(pack(kFirstDisk, kSeeWide, kSeeWide, kSeeWide, uint16_t{0}));
  output_.write_at(end_, tail);
}

}  // namespace voxlace::io
