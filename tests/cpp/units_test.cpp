#include "voxlace/units.h"

#include <cmath>
#include <random>

#include "io/files.h"
#include "support.h"

namespace voxlace::test {
namespace {

constexpr std::string_view kWkt =
    R"(COMPD_CS["C",PROJCS["P",GEOGCS["G",UNIT["degree",0.017]],UNIT["foot",0.3048]],)"
    R"(VERTCRS["H",AXIS["h",up,LENGTHUNIT["metre",1]]]])";

io::LasHeader header_with(std::uint16_t id, std::string data) {
  return {.records = {{"LASF_Projection", id, "", std::move(data)},
                      {"LASF_Projection", 34736, "", io::pack(0.3048)},
                      {"LASF_Projection", 34737, "", "Somewhere (ft)|"}}};
}

std::string geo_keys() {
  const std::array<std::uint16_t, 24> rows{1,    1,     0,  5, 1024, 0, 1, 1,
                                           3073, 34737, 15, 0, 3076, 0, 1, 32767,
                                           3077, 34736, 1,  0, 4099, 0, 1, 9001};
  return io::pack(rows);
}

TEST(Units, DamagedRecordsGiveASizeOrAreRefused) {
  std::mt19937 random(1);
  for (const io::LasHeader& whole :
       {header_with(2112, std::string(kWkt)), header_with(34735, geo_keys())}) {
    ASSERT_EQ(units_of(whole), (Units{0.3048, 1}));
    for (int trial = 0; trial < 3000; ++trial) {
      io::LasHeader header = whole;
      for (int change = 0; change <= trial % 4; ++change) {
        std::string& data = header.records[random() % 4 == 0 ? random() % 3 : 0].data;
        const std::size_t at = random() % (data.size() + 1);
        const char mark = "[](),\"-0e\xff\1"[random() % 12];
        random() % 2 == 0 ? data.replace(at, 1, 1, mark) : data.erase(at, random() % 9);
      }
      try {
        const auto [horizontal, vertical] = units_of(header);
        ASSERT_TRUE(horizontal > 0 && vertical > 0 &&
                    std::isfinite(std::max(horizontal, vertical)));
      } catch (const ValueError& error) {
        ASSERT_THAT(error.what(), testing::HasSubstr("--units"));
      }
    }
  }
}

TEST(Units, EndlessNestingSaysNothing) {
  EXPECT_EQ(units_of(header_with(2112, std::string(1 << 22, '['))), Units());
}

}  // namespace
}  // namespace voxlace::test
