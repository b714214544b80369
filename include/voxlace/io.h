#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "voxlace/array.h"

// Files of points and of named arrays. All arrays here are on the host. A file that cannot be
// opened or written is a FileError and one with bad contents a ValueError; both name the file.

namespace voxlace::io {

/// Bytes in a file's header, and in all the variable-length records of a LAS file.
inline constexpr std::int64_t kMaxHeaderBytes = std::int64_t{1} << 24;

/// Bytes in a line of text.
inline constexpr std::int64_t kMaxLineBytes = std::int64_t{1} << 20;

/// Values for each point of a cloud.
inline constexpr std::int64_t kMaxFields = std::int64_t{1} << 12;

/// How many times its own size a compressed file may unpack to, once that is beyond 256 MiB.
inline constexpr std::int64_t kMaxExpansion = 100;

struct PointField {
  std::string name;
  /// (N,) of any real type.
  Array values;
};

/// A variable-length record of a LAS file. The coordinate system is in those of "LASF_Projection".
struct LasRecord {
  std::string user;
  std::uint16_t id = 0;
  std::string description;
  std::string data;
  /// An extended record comes after the points.
  bool extended = false;
};

/// What a LAS or LAZ file holds beside its points.
struct LasHeader {
  /// The version is 1.`minor_version`.
  int minor_version = 4;
  int point_format = 6;
  /// A coordinate is stored as the integer (x - offset) / scale.
  std::array<double, 3> scale{};
  std::array<double, 3> offset{};
  std::vector<LasRecord> records{};
  /// The header's bytes from the source id to the creation date, or none.
  std::string identity{};
  /// In version 1.5, the millions of seconds that were subtracted from GPS times.
  std::uint16_t time_offset = 0;
};

/// What a PCD file holds beside its points.
struct PcdHeader {
  /// The shape of an organised cloud. It is written only while it matches the number of points.
  std::int64_t width = 0;
  std::int64_t height = 1;
  /// The sensor's position and quaternion. It never moves the points.
  std::array<double, 7> viewpoint{0, 0, 0, 1, 0, 0, 0};
};

class File;

/// What a PLY file holds beside its points: comments, faces and other elements, and lists on
/// vertices. All but the comments are written only while the number of points is the same.
struct PlyElements {
  /// A PLY file with those alone.
  std::string bytes{};
  /// A piece refers to the file that it was read from instead.
  std::shared_ptr<const File> source{};
};

/// By name, the shapes of fields that have several values for each point.
using FieldShapes = std::map<std::string, std::vector<std::int64_t>>;

struct PointCloud {
  /// (N, 3): float32, or float64 if the file's coordinates need it.
  Array positions;
  /// What the file holds beside x, y and z, in its order and types.
  std::vector<PointField> fields{};
  /// What the user should know about how the file was read, one line each.
  std::vector<std::string> warnings{};
  /// Read from a file of that format, and kept when one is written.
  std::optional<LasHeader> las{};
  std::optional<PcdHeader> pcd{};
  std::optional<PlyElements> ply{};
  /// Such a field is among `fields` as name_0, name_1, ...; PCD and NumPy files join them again.
  FieldShapes shapes{};

  /// The field of that name, in any case, or null.
  [[nodiscard]] const PointField* find(std::string_view name) const;
};

/// What settles a reading that the file leaves open.
struct ReadOptions {
  /// float32 values for each point of a .bin file. Left out, it is 4, or 5 for .pcd.bin; a file
  /// whose values plainly repeat at another width is read at that one, and one that leaves its
  /// width open is refused.
  std::optional<int> columns{};
  /// Names for the leading columns of a text file, in place of its header's. "_" leaves one out.
  std::vector<std::string> fields{};
  /// The decimal mark of a text file, '.' or ','.
  std::optional<char> decimal{};
};

/// PLY has the first two, and PCD all three.
enum class Encoding : std::uint8_t { binary, text, compressed };

struct WriteOptions {
  /// Left out, it is binary where the format has a choice.
  std::optional<Encoding> encoding{};
};

struct PointSummary {
  /// Points whose x, y and z are finite, and the others.
  std::int64_t points = 0;
  std::int64_t skipped = 0;
  /// Over the finite points, if there are any.
  std::array<double, 3> min{};
  std::array<double, 3> max{};
  /// The greatest red, green or blue, which tells their depth; infinite if one is negative or NaN.
  std::optional<double> brightest{};
};

/// The summary of `cloud` together with the pieces before it.
[[nodiscard]] PointSummary summarize(const PointCloud& cloud, PointSummary before = {});

/// Reads every point, finite or not, in the file's order. The extension names the format.
[[nodiscard]] PointCloud read_points(const std::filesystem::path& path,
                                     const ReadOptions& options = {});

/// Writes positions and fields. A .npy file is (N, 3) without fields, and else a record array.
void write_points(const std::filesystem::path& path, const PointCloud& cloud,
                  const WriteOptions& options = {});

/// Writes a network's result for each point: int32 (N,) labels or float (N, C) values. A .npy file
/// holds the result alone; other formats hold the cloud, with the result as the field `name`.
void write_result(const std::filesystem::path& path, const PointCloud& cloud, const Array& result,
                  std::string_view name = "label", std::optional<std::int32_t> ground = {});

/// Reads a point file in pieces, with memory for one piece. Only compressed PCD, and an array in
/// Fortran order inside an .npz, are held whole.
class PointReader {
 public:
  explicit PointReader(const std::filesystem::path& path, const ReadOptions& options = {});
  PointReader(const File& file, const ReadOptions& options);
  PointReader(PointReader&&) noexcept;
  PointReader& operator=(PointReader&&) noexcept;
  ~PointReader();

  /// The points in the file, if its header says.
  [[nodiscard]] std::optional<std::int64_t> count() const;

  /// The next `most` points; fewer, and then none, at the end. All pieces have the same types.
  [[nodiscard]] PointCloud read(std::int64_t most);

  /// Whether `read_rest` would make this piece's positions float32, given that it would all the
  /// others'. Text that declares float32 comes as float64, as a later point may need that.
  [[nodiscard]] bool can_narrow(const PointCloud& piece) const;

  /// All the points that are left, with the warnings.
  [[nodiscard]] PointCloud read_rest();

  /// Complete once the end is reached.
  [[nodiscard]] std::vector<std::string> warnings() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Writes a point file in pieces: at least one, and all with the same fields and types. Nothing
/// appears at `path` before `finish`. Only compressed PCD is held whole.
class PointWriter {
 public:
  /// `all` summarises every point to come: headers need the count, and a new LAS file the bounds.
  PointWriter(const std::filesystem::path& path, const PointSummary& all,
              const WriteOptions& options = {});
  PointWriter(PointWriter&&) noexcept;
  PointWriter& operator=(PointWriter&&) noexcept;
  ~PointWriter();

  void write(const PointCloud& piece);
  /// As `io::write_result`. The label `ground` also becomes ASPRS class 2 in a LAS file.
  void write_result(const PointCloud& piece, const Array& result, std::string_view name = "label",
                    std::optional<std::int32_t> ground = {});
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The extensions that can be read and written, such as ".ply".
[[nodiscard]] std::vector<std::string_view> writable_point_formats();

/// The name's extension, in lower case and with its dot.
[[nodiscard]] std::string extension_of(const std::filesystem::path& path);

using NamedArrays = std::map<std::string, Array, std::less<>>;

/// The contents of a safetensors file.
struct TensorFile {
  NamedArrays arrays;
  std::map<std::string, std::string, std::less<>> metadata{};
};

/// The array of numbers in a .npy file, of any shape.
[[nodiscard]] Array read_array(const std::filesystem::path& path);

[[nodiscard]] TensorFile read_tensors(const std::filesystem::path& path);
void write_tensors(const std::filesystem::path& path, const TensorFile& file);

/// Writes a temporary file and renames it, so that a failure leaves an older file whole. So does
/// every writer above.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace voxlace::io
