#include <numeric>

#include "io/input.h"
#include "scratch_folder.h"
#include "support.h"
#include "voxlace/matrix_io.h"

namespace voxlace::test {
namespace {

namespace fs = std::filesystem;

struct Format {
  std::string extension;
  std::optional<io::Encoding> encoding{};
};

std::vector<Format> every_format() {
  std::vector<Format> formats{{".ply", io::Encoding::text},
                              {".pcd", io::Encoding::text},
                              {".pcd", io::Encoding::compressed}};
  for (const std::string_view extension : io::writable_point_formats())
    formats.push_back({std::string(extension)});
  return formats;
}

/// Eighths of a metre, which every format holds exactly.
io::PointCloud make_cloud(std::int64_t count) {
  io::PointCloud cloud{Context().empty({count, 3}, DType::float32),
                       {{"intensity", Context().empty({count}, DType::uint16)}}};
  std::mt19937 random(0);
  for (float& value : cloud.positions.span<float>()) value = static_cast<float>(random() % 800) / 8;
  std::iota(cloud.fields[0].values.data<std::uint16_t>(),
            cloud.fields[0].values.data<std::uint16_t>() + count, 0);
  return cloud;
}

io::PointCloud rows_of(io::PointCloud cloud, std::int64_t begin, std::int64_t end) {
  cloud.positions = cloud.positions.slice(0, begin, end);
  for (io::PointField& field : cloud.fields) field.values = field.values.slice(0, begin, end);
  return cloud;
}

std::vector<float> positions_of(const io::PointCloud& cloud) {
  return to_vector<float>(Context(), packed(Context(), cloud.positions, DType::float32));
}

/// The file with a byte changed or its end cut off is read, or refused in one line.
void check_any_damage(const std::string& name, const std::string& whole,
                      const std::function<void(const io::File&)>& read) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 300; ++trial) {
    std::string bytes = whole;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (trial % 4 == 0) bytes.resize(random() % bytes.size());
    try {
      read({name, bytes});
    } catch (const ValueError& error) {
      EXPECT_EQ(std::string_view(error.what()).find('\n'), std::string_view::npos);
    }
  }
}

class Pieces : public ::testing::TestWithParam<Format> {
 protected:
  [[nodiscard]] fs::path path(const std::string& stem) const {
    return folder.path() / (stem + GetParam().extension);
  }

  ScratchFolder folder;
};

TEST_P(Pieces, MakeTheSameFileAndTheSamePointsAsTheWhole) {
  // More than a block of records, and in LAZ more than a chunk.
  const std::int64_t count = GetParam().extension == ".laz" ? 60'000 : 6'000;
  const std::int64_t piece_rows = count / 3 - 7;
  const io::PointCloud cloud = make_cloud(count);
  io::write_points(path("whole"), cloud, {GetParam().encoding});

  io::PointReader reader(path("whole"), {.columns = 4});
  io::PointWriter writer(path("pieces"), io::summarize(cloud), {GetParam().encoding});
  for (std::int64_t begin = 0; begin < count; begin += piece_rows) {
    const io::PointCloud expected = rows_of(cloud, begin, std::min(count, begin + piece_rows));
    EXPECT_TRUE(positions_of(reader.read(piece_rows)) == positions_of(expected));
    writer.write(expected);
  }
  EXPECT_EQ(reader.read(piece_rows).positions.rows(), 0);
  EXPECT_FALSE(fs::exists(path("pieces")));
  writer.finish();
  EXPECT_TRUE(contents_of(path("pieces")) == contents_of(path("whole")));
}

TEST_P(Pieces, ThatDoNotAddUpLeaveNoFile) {
  const io::PointCloud cloud = make_cloud(3);
  {
    io::PointWriter writer(path("short"), io::summarize(cloud), {GetParam().encoding});
    writer.write(rows_of(cloud, 0, 2));
    EXPECT_THAT([&] { writer.write({rows_of(cloud, 2, 3).positions}); }, Fails("fields differ"));
    EXPECT_THAT([&] { writer.finish(); }, Fails("3 points were announced, but 2 written"));
  }
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST_P(Pieces, OfADamagedFileAreReadOrRefused) {
  io::write_points(path("whole"), make_cloud(5), {GetParam().encoding});
  check_any_damage(path("whole"), contents_of(path("whole")), [](const io::File& file) {
    std::ignore = io::PointReader(file, {}).read_rest();
  });
}

INSTANTIATE_TEST_SUITE_P(Files, Pieces, ::testing::ValuesIn(every_format()), [](const auto& test) {
  return test.param.extension.substr(1) + '_' + std::to_string(test.index);
});

TEST(PointWriter, ScalesColoursByAllPiecesAndNotByTheFirst) {
  const ScratchFolder folder;
  const double levels[] = {1, 200, 40'000};
  io::PointCloud cloud = make_cloud(3);
  for (const char* name : {"red", "green", "blue"})
    cloud.fields.push_back({name, Array::borrow(levels, {3})});
  const io::PointSummary all =
      io::summarize(rows_of(cloud, 2, 3), io::summarize(rows_of(cloud, 0, 2)));
  io::PointWriter writer(folder.path() / "a.las", all);
  for (std::int64_t row = 0; row < 3; ++row) writer.write(rows_of(cloud, row, row + 1));
  writer.finish();
  const Array red = io::read_points(folder.path() / "a.las").find("red")->values;
  EXPECT_THAT(to_vector<std::uint16_t>(Context(), red), ::testing::ElementsAre(1, 200, 40'000));
}

TEST(PlyElements, OfADamagedMeshAreCopiedOrRefused) {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "a.ply";
  const std::string text =
      "ply\nformat ascii 1.0\ncomment a\nelement vertex 2\nproperty float x\nproperty float y\n"
      "property list uchar short views\nproperty float z\nelement face 2\n"
      "property list uchar int corners\nproperty float area\nend_header\n"
      "1 2 1 7 3\n4 5 0 6\n3 0 1 1 0.5\n2 1 0 8\n";
  io::write_points(path, io::PointReader({"a.ply", text}, {}).read(2));
  for (const std::string& whole : {text, contents_of(path)}) {
    check_any_damage("a.ply", whole, [&](const io::File& file) {
      const io::PointCloud cloud = io::PointReader(file, {}).read_rest();
      io::write_points(path, cloud);
      EXPECT_EQ(io::read_points(path).positions.rows(), cloud.positions.rows());
    });
  }
}

TEST(PointWriter, DoesNotFinishAfterAPieceFailed) {
  const ScratchFolder folder;
  io::PointCloud cloud = make_cloud(3);
  cloud.las = io::LasHeader{.scale = {1e-9, 1e-9, 1e-9}};
  io::PointWriter writer(folder.path() / "a.las", io::summarize(cloud));
  EXPECT_THAT([&] { writer.write(cloud); }, Fails("after a scale and an offset"));
  EXPECT_THAT([&] { writer.finish(); }, Fails("an earlier piece"));
}

TEST(MatrixFiles, ComeBackWithDuplicatesAddedAndSurviveDamage) {
  const ScratchFolder folder;
  const std::int32_t rows[] = {1, 0, 1, 0};
  const std::int32_t cols[] = {0, 2, 0, 0};
  const double values[] = {1, 2, 3, 5};
  const COO matrix(Context(), Array::borrow(rows, {4}), Array::borrow(cols, {4}),
                   Array::borrow(values, {4}), {2, 3});
  for (const std::string name : {"a.mtx", "a.mtx.gz", "a.npz"}) {
    io::write_matrix(folder.path() / name, matrix.tocsr(Context()));
    const COO read = io::read_matrix(folder.path() / name);
    EXPECT_THAT(to_vector<double>(Context(), read.values()), ::testing::ElementsAre(5, 2, 4));
    EXPECT_THAT(to_vector<std::int32_t>(Context(), read.cols()), ::testing::ElementsAre(0, 2, 0));
    check_any_damage(name, contents_of(folder.path() / name),
                     [](const io::File& file) { std::ignore = io::read_matrix(file, {}); });
  }
}

}  // namespace
}  // namespace voxlace::test
