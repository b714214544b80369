#include "voxlace/io.h"

#include "scratch_folder.h"
#include "support.h"

namespace voxlace::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Files : public ::testing::Test {
 protected:
  [[nodiscard]] fs::path path(const std::string& name) const { return folder_.path() / name; }

  [[nodiscard]] io::PointCloud read(const std::string& name, const std::string& contents) const {
    return io::read_points(put(path(name), contents));
  }

  [[nodiscard]] auto reading(const std::string& name, const std::string& contents) const {
    return [this, name, contents] { std::ignore = read(name, contents); };
  }

 private:
  ScratchFolder folder_;
};

std::string ply(const std::string& format, const std::string& count, const std::string& more = "") {
  return "ply\nformat " + format + " 1.0\nelement vertex " + count +
         "\nproperty float x\nproperty float y\nproperty float z\n" + more + "end_header\n";
}

io::PointCloud two_points() {
  static constexpr double kPositions[] = {4320978.61, 2, 3, 4320978.74, 5, 6};
  static constexpr std::uint16_t kRings[] = {7, 65535};
  return {Array::borrow(kPositions, {2, 3}), {{"ring", Array::borrow(kRings, {2})}}};
}

TEST_F(Files, WrittenPointsComeBackExactly) {
  for (const std::string extension : {".npy", ".npz", ".ply", ".pcd"}) {
    const fs::path file = path("a" + extension);
    io::write_points(file, two_points());
    const io::PointCloud cloud = io::read_points(file);
    EXPECT_THAT(to_vector<double>(Context(), cloud.positions),
                ElementsAre(4320978.61, 2, 3, 4320978.74, 5, 6));
    EXPECT_THAT(to_vector<std::uint16_t>(Context(), cloud.find("Ring")->values),
                ElementsAre(7, 65535));
    check_damage(file, [&] { std::ignore = io::read_points(file); });
  }
}

TEST_F(Files, MapCoordinatesInTextKeepTheirDigits) {
  const io::PointCloud far = read("a.ply", ply("ascii", "1") + "4320978.61 +2 3e0");
  EXPECT_THAT(to_vector<double>(Context(), far.positions), ElementsAre(4320978.61, 2, 3));
  EXPECT_EQ(read("a.ply", ply("ascii", "1") + "0.1 2 3").positions.dtype(), DType::float32);
}

TEST_F(Files, ListsAmongTheVerticesAreSkippedWithAWarning) {
  const std::string more = "property list ushort uchar views\nproperty uchar red\n";
  const std::string zeros(12, '\0');
  const std::string text = ply("ascii", "2", more) + "0 0 0 2 1 1 7\n\n0 0 0 0 9\n";
  const std::string binary =
      ply("binary_big_endian", "2", more) + zeros + "\0\2\1\1\7"s + zeros + "\0\0\x9"s;
  for (const std::string& contents : {text, binary}) {
    const io::PointCloud cloud = read("a.ply", contents);
    EXPECT_THAT(to_vector<std::uint8_t>(Context(), cloud.fields.at(0).values), ElementsAre(7, 9));
    EXPECT_THAT(cloud.warnings, ElementsAre(HasSubstr("\"views\"")));
    put(path("a.ply"), contents.substr(0, contents.find_last_not_of('\n') + 1));
    check_damage(path("a.ply"), [&] { std::ignore = io::read_points(path("a.ply")); });
  }
}

TEST_F(Files, RowsBeyondTheDeclaredCountAreNotLostSilently) {
  EXPECT_THAT(read("a.ply", ply("ascii", "1") + "1 2 3\n4 5 6\n").warnings,
              ElementsAre(HasSubstr("6 bytes after")));
}

TEST_F(Files, BadPlyNamesThePlaceAndTheCause) {
  EXPECT_THAT(reading("a.ply", ply("ascii", "1") + "1 2,5 3\n"), Fails("line 8: \"y\" is \"2,5\""));
  EXPECT_THAT(reading("a.ply", ply("ascii", "1") + "1 2 3 4\n"), Fails("line 8 has 4 values"));
  EXPECT_THAT(reading("a.ply", ply("ascii", "1", "property uchar red\n") + "1 2 3 256\n"),
              Fails("not a PLY uchar"));
  EXPECT_THAT(reading("a.ply", ply("ascii", "0", "property float x\n")), Fails("two fields"));
  EXPECT_THAT(reading("a.ply", ply("ascii", "0", "property real w\n")), Fails("line 7: \"real\""));
  EXPECT_THAT(reading("a.ply", ply("ascii", "-1")), Fails("not a count"));
  EXPECT_THAT(reading("a.obj", "v 1 2 3"), Fails(".npy, .ply, .pcd, .las"));
}

TEST_F(Files, CountsAreCheckedBeforeAnythingIsAllocated) {
  for (const std::string format : {"ascii", "binary_little_endian"}) {
    EXPECT_THAT(reading("a.ply", ply(format, "1000000000")), Fails("cut off"));
    EXPECT_THAT(reading("a.ply", ply(format, "1000000000000")), Fails("kMaxRows"));
    EXPECT_THAT(reading("a.ply", ply(format, "0",
                                     "element face 999999999999\n"
                                     "property list uchar int corners\n")),
                Fails("cut off"));
  }
  const std::string dict = "{'descr':'<f8','fortran_order':True,'shape':(1000000000,4)}";
  EXPECT_THAT(reading("a.npy", "\x93NUMPY\1\0"s + static_cast<char>(dict.size()) + '\0' + dict),
              Fails("cut off"));
}

TEST_F(Files, SafetensorsSizesAndOffsetsAreChecked) {
  const auto tensors = [&](const std::string& shape, const std::string& offsets) {
    const std::string header = R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},)"
                               R"("b":{"dtype":"I16","shape":)" +
                               shape + R"(,"data_offsets":)" + offsets + "}}";
    return [this, header] {
      const std::string length = static_cast<char>(header.size()) + std::string(7, '\0');
      return io::read_tensors(put(path("a"), length + header + "\1\2\3\1"));
    };
  };
  EXPECT_THAT(to_vector<std::int16_t>(Context(), tensors("[1]", "[2,4]")().arrays.at("b")),
              ElementsAre(259));
  EXPECT_THAT(tensors("[1]", "[1,3]"), Fails("starts at byte 1"));
  EXPECT_THAT(tensors("[2]", "[2,4]"), Fails("takes 4 bytes"));
  EXPECT_THAT(tensors("[2]", "[2,6]"), Fails("cut off"));
  EXPECT_THAT(tensors("[1]", "[4,2]"), Fails("data_offsets[1]"));
  EXPECT_THAT(tensors("[4294967296,4294967296]", "[2,2]"), Fails("shape[1]"));
}

TEST_F(Files, SafetensorsHoldComplex64AndRefuseComplex128ByName) {
  const Array values = Context().zeros({2}, DType::complex64);
  io::write_tensors(path("a"), {{{"c", values}}});
  EXPECT_EQ(io::read_tensors(path("a")).arrays.at("c").dtype(), DType::complex64);
  EXPECT_THAT(
      [&] { io::write_tensors(path("a"), {{{"c", Context().zeros({2}, DType::complex128)}}}); },
      Fails<TypeError>("complex128"));
}

TEST_F(Files, WritingFollowsALinkKeepsPermissionsAndLeavesNothingBehind) {
  fs::permissions(put(path("real"), "older"), fs::perms::owner_all);
  fs::create_symlink("real", path("link"));
  io::write_file(path("link"), "newer");
  EXPECT_EQ(contents_of(path("real")), "newer");
  EXPECT_EQ(fs::status(path("real")).permissions(), fs::perms::owner_all);
  EXPECT_THAT([&] { io::write_file(path("absent/a"), "a"); }, Fails<FileError>("No such file"));
  EXPECT_THAT([&] { io::write_file(path(""), "a"); }, Fails<FileError>("not a regular file"));
  EXPECT_EQ(std::distance(fs::directory_iterator(path("")), {}), 2);
}

}  // namespace
}  // namespace voxlace::test
