#include "io/compression.h"

#define ZLIB_CONST
#include <zlib.h>

extern "C" {
#include <lzf.h>
}

namespace voxlace::io {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";

/// zlib takes the wrapper as a change to the window's size.
constexpr int kGzipWindow = MAX_WBITS + 16;

std::shared_ptr<z_stream> new_stream(int (*end)(z_stream*)) {
  return {new z_stream{}, [end](z_stream* stream) {
            end(stream);
            delete stream;
          }};
}

/// What may be unpacked at any ratio.
constexpr std::uint64_t kFreeArrays = std::uint64_t{1} << 28;
constexpr std::uint64_t kFreeText = std::uint64_t{1} << 25;

void check_ratio(const Origin& origin, std::uint64_t packed, std::uint64_t unpacked,
                 std::uint64_t free) {
  if (unpacked <= std::max(free, kMaxExpansion * packed)) return;
  origin.refuse(packed, " bytes unpack to ", unpacked, ", which is beyond kMaxExpansion, ",
                kMaxExpansion, " times");
}

/// Copies share zlib's state, so only one may be used.
class Inflater {
 public:
  explicit Inflater(Input packed) : packed_(std::move(packed)) {
    if (inflateInit2(stream_.get(), kGzipWindow) != Z_OK) throw std::bad_alloc();
  }

  std::size_t operator()(std::span<char> target) {
    const auto room = static_cast<uInt>(std::min(target.size(), kBlockBytes));
    stream_->next_out = reinterpret_cast<Bytef*>(target.data());
    stream_->avail_out = room;
    while (stream_->avail_out == room && !has_ended_) step();
    return room - stream_->avail_out;
  }

  [[nodiscard]] const Input& packed() const { return packed_; }

 private:
  void step() {
    const std::string_view bytes = packed_.peek(1);
    stream_->next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream_->avail_in = static_cast<uInt>(bytes.size());
    const int status = inflate(stream_.get(), Z_NO_FLUSH);
    packed_.skip(bytes.size() - stream_->avail_in);
    if (status == Z_BUF_ERROR) packed_.refuse("the file is cut off in its compressed data");
    if (status == Z_STREAM_END) {
      // Gzip files that are joined make one.
      has_ended_ = !packed_.peek(2).starts_with(kGzipMagic);
      inflateReset(stream_.get());
    } else if (status != Z_OK) {
      packed_.refuse("the compressed data is damaged: ",
                     stream_->msg != nullptr ? stream_->msg : zError(status));
    }
  }

  Input packed_;
  std::shared_ptr<z_stream> stream_ = new_stream(inflateEnd);
  bool has_ended_ = false;
};

}  // namespace

void check_expansion(const File& file, std::uint64_t unpacked_bytes) {
  check_ratio(file, file.size(), unpacked_bytes, kFreeArrays);
}

/// A gzip file's stated size cannot be trusted, so it is judged by what has been unpacked so far.
Input gunzipped(const File& file) {
  Input input(file);
  if (!input.peek(2).starts_with(kGzipMagic)) return input;
  return {file.name, kBestDeflateRatio * file.size(),
          [inflater = Inflater(std::move(input)),
           total = std::uint64_t{0}](std::span<char> target) mutable {
            const std::size_t count = inflater(target);
            check_ratio(inflater.packed(), inflater.packed().position(), total += count, kFreeText);
            return count;
          }};
}

std::uint32_t crc32_of(std::string_view bytes, std::uint32_t before) {
  if (bytes.empty()) return before;
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

Deflater::Deflater(Output& output) : output_(output), stream_(new_stream(deflateEnd)) {
  if (deflateInit2(stream_.get(), kDeflateLevel, Z_DEFLATED, kGzipWindow, MAX_MEM_LEVEL,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
}

void Deflater::run(int flush) {
  std::string block(kBlockBytes, '\0');
  do {
    stream_->next_out = reinterpret_cast<Bytef*>(block.data());
    stream_->avail_out = kBlockBytes;
    deflate(stream_.get(), flush);
    output_.append({block.data(), kBlockBytes - stream_->avail_out});
  } while (stream_->avail_out == 0);
}

void Deflater::append(std::string_view bytes) {
  for (std::size_t done = 0; done < bytes.size(); done += kBlockBytes) {
    stream_->next_in = reinterpret_cast<const Bytef*>(&bytes[done]);
    stream_->avail_in = static_cast<uInt>(std::min(bytes.size() - done, kBlockBytes));
    run(Z_NO_FLUSH);
  }
}

void Deflater::finish() { run(Z_FINISH); }

std::string lzf_unpacked(const Origin& origin, std::string_view packed, std::uint32_t size) {
  constexpr std::uint64_t kBestRatio = 88;
  const bool can_hold = size <= kBestRatio * packed.size();
  std::string bytes(can_hold ? size : 0, '\0');
  if (!can_hold ||
      (size > 0 && lzf_decompress(packed.data(), packed.size(), bytes.data(), size) != size)) {
    origin.refuse("the compressed data is damaged: it does not unpack to ", size, " bytes");
  }
  return bytes;
}

std::string lzf_packed(std::string_view bytes) {
  // Bytes that do not repeat grow by one in 32.
  std::string packed(bytes.size() + bytes.size() / 16 + 16, '\0');
  packed.resize(lzf_compress(bytes.data(), bytes.size(), packed.data(), packed.size()));
  return packed;
}

}  // namespace voxlace::io
