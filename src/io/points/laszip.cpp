#include "io/points/laszip.h"

#include <dlfcn.h>

#include <cstdlib>
#include <utility>

namespace voxlace::io {
namespace {

using std::uint8_t;

/// VOXLACE_LASZIP alone if it is set; else the system's, conda's, or the one that the build found.
void* open_library() {
  std::vector<std::string> paths{"liblaszip.so.8", "liblaszip.so"};
  if (const char* const conda = std::getenv("CONDA_PREFIX")) {
    paths.push_back(std::string(conda) + "/lib/liblaszip.so");
  }
#ifdef VOXLACE_FOUND_LASZIP
  paths.emplace_back(VOXLACE_FOUND_LASZIP);
#endif
  if (const char* const chosen = std::getenv("VOXLACE_LASZIP")) paths = {chosen};
  for (const std::string& path : paths) {
    if (void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  }
  return nullptr;
}

// Offsets in a record of the wide formats.
constexpr std::size_t kReturnsAt = 14;
constexpr std::size_t kFlagsAt = 15;
constexpr std::size_t kClassAt = 16;
constexpr std::size_t kUserDataAt = 17;

}  // namespace

/// The functions of LASzip 3 that are used. Each returns 0 on success.
struct Laszip::Library {
  void* library = open_library();
  bool is_whole = library != nullptr;

  /// Converts to a pointer to any function.
  struct Symbol {
    void* address;
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  Symbol find(const char* name) {
    void* const address = is_whole ? dlsym(library, name) : nullptr;
    is_whole = address != nullptr;
    return {address};
  }

  int (*create)(void**) = find("laszip_create");
  int (*destroy)(void*) = find("laszip_destroy");
  int (*get_error)(void*, char**) = find("laszip_get_error");
  int (*get_point)(void*, Point**) = find("laszip_get_point_pointer");
  int (*seek)(void*, std::int64_t) = find("laszip_seek_point");
  int (*read)(void*) = find("laszip_read_point");
  int (*write)(void*) = find("laszip_write_point");
  int (*close_reader)(void*) = find("laszip_close_reader");
  int (*close_writer)(void*) = find("laszip_close_writer");
  int (*allow_wide)(void*, int) = find("laszip_request_native_extension");
  int (*set_format)(void*, uint8_t, std::uint16_t) = find("laszip_set_point_type_and_size");
  // These three have C++ linkage.
  int (*open_reader)(void*, std::istream&, int*) = find("_Z25laszip_open_reader_streamPvRSiPi");
  int (*open_writer)(void*, std::ostream&, int, int) = find("_Z25laszip_open_writer_streamPvRSoii");
  int (*create_record)(void*, char**, std::uint32_t*) = find("_Z24laszip_create_laszip_vlrPvPPhPj");

  static const Library& get(const Origin& origin) {
    static const Library loaded;
    if (!loaded.is_whole) {
      fail<FileError>(
          printable(origin.name),
          "LAZ needs the LASzip 3 library: install conda-forge's laszip or your system's "
          "liblaszip8, or set VOXLACE_LASZIP to the path of liblaszip.so");
    }
    return loaded;
  }
};

/// The memory layout of `laszip_point`. Its first 20 bytes are a record of format 0, which the wide
/// formats fill as far as their values fit.
struct Laszip::Point {
  char position_and_intensity[14];
  uint8_t narrow_returns;
  uint8_t narrow_class;
  char narrow_angle;
  char user_data;
  char source[2];

  char angle[2];
  /// From the lowest: 2 bits that mark a wide point, 2 of scanner channel, 4 of class flags.
  uint8_t flags;
  uint8_t classification;
  uint8_t returns;

  alignas(8) char time[8];
  char colour[8];
  char waveform[29];
  std::int32_t extra_byte_count;
  char* extra_bytes;
};

Laszip::Laszip(const Origin& origin, const LasBlock& block)
    : origin_(origin),
      library_(Library::get(origin)),
      point_format_(block.point_format()),
      format_(las_format(origin, point_format_)),
      point_size_(block.point_size) {
  void* handle = nullptr;
  if (library_.create(&handle) != 0) throw std::bad_alloc();
  handle_.reset(handle, [&library = library_](void* owned) {
    // Each fails harmlessly unless it has something to close.
    library.close_reader(owned);
    library.close_writer(owned);
    library.destroy(owned);
  });
  check(library_.get_point(handle, &point_));
}

void Laszip::check(int status) const {
  if (status == 0) return;
  char* message = nullptr;
  library_.get_error(handle_.get(), &message);
  origin_.refuse("its compressed points are damaged or cut off; LASzip failed at: ",
                 printable(message != nullptr ? message : "?"));
}

template <class Copy>
void Laszip::for_plain_parts(const Copy& copy) const {
  std::size_t offset = 0;
  const auto part = [&](bool is_there, char* member, std::size_t size) {
    if (is_there) copy(member, std::exchange(offset, offset + size), size);
  };
  part(true, reinterpret_cast<char*>(point_),
       format_.is_wide ? kReturnsAt : offsetof(Point, angle));
  if (format_.is_wide) offset = kUserDataAt;
  part(format_.is_wide, &point_->user_data, 1);
  part(format_.is_wide, point_->angle, sizeof point_->angle);
  part(format_.is_wide, point_->source, sizeof point_->source);
  part(format_.has_time, point_->time, sizeof point_->time);
  part(format_.has_colour, point_->colour, format_.has_infrared ? 8 : 6);
  part(format_.has_waveform, point_->waveform, sizeof point_->waveform);
  part(offset < point_size_, point_->extra_bytes, point_size_ - offset);
}

void Laszip::open_reader(std::istream& stream) {
  int is_compressed = 0;
  check(library_.open_reader(handle_.get(), stream, &is_compressed));
}

void Laszip::seek(std::int64_t point) { check(library_.seek(handle_.get(), point)); }

void Laszip::read(std::span<char> records) {
  for (; !records.empty(); records = records.subspan(point_size_)) {
    check(library_.read(handle_.get()));
    for_plain_parts([&](const char* member, std::size_t offset, std::size_t size) {
      std::memcpy(&records[offset], member, size);
    });
    if (!format_.is_wide) continue;
    const Point& point = *point_;
    records[kReturnsAt] = static_cast<char>(point.returns);
    records[kFlagsAt] = static_cast<char>(point.flags >> 4 | (point.flags & 0x0c) << 2 |
                                          (point.narrow_returns & 0xc0));
    records[kClassAt] = static_cast<char>(point.classification);
  }
}

std::string Laszip::writer_record() {
  check(library_.allow_wide(handle_.get(), 1));
  check(library_.set_format(handle_.get(), point_format_, point_size_));
  char* bytes = nullptr;
  std::uint32_t size = 0;
  check(library_.create_record(handle_.get(), &bytes, &size));
  constexpr std::size_t kRecordHeadBytes = 54;
  return {bytes + kRecordHeadBytes, bytes + size};
}

void Laszip::open_writer(std::ostream& stream) {
  check(library_.open_writer(handle_.get(), stream, /*compress=*/1, /*without header=*/1));
}

void Laszip::write(std::string_view records) {
  for (; !records.empty(); records.remove_prefix(point_size_)) {
    for_plain_parts([&](char* member, std::size_t offset, std::size_t size) {
      std::memcpy(member, &records[offset], size);
    });
    if (format_.is_wide) {
      Point& point = *point_;
      const auto flags = static_cast<uint8_t>(records[kFlagsAt]);
      point.returns = records[kReturnsAt];
      point.classification = records[kClassAt];
      point.flags = 1 | (flags & 0x30) >> 2 | flags << 4;
      point.narrow_returns = flags & 0xc0;
      point.narrow_class = flags << 5 | (point.classification < 32 ? point.classification : 0);
    }
    check(library_.write(handle_.get()));
  }
}

void Laszip::close_writer() { check(library_.close_writer(handle_.get())); }

}  // namespace voxlace::io
