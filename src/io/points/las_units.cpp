// The units of a LAS file's coordinates, which its WKT or GeoTIFF records give.

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "io/files.h"
#include "io/points/wkt.h"
#include "voxlace/units.h"

namespace voxlace {
namespace {

using io::CoordinateSystem;
using io::kFoot;
using io::kSurveyFoot;
using Kind = CoordinateSystem::Kind;

enum class Record : std::uint16_t {
  none = 0,
  wkt = 2112,
  keys = 34735,
  doubles = 34736,
  texts = 34737
};

enum class Key : std::uint16_t {
  none = 0,
  model_type = 1024,
  citation = 1026,
  geodetic_system = 2048,
  projected_system = 3072,
  projected_citation = 3073,
  linear_unit = 3076,
  linear_unit_size = 3077,
  vertical_system = 4096,
  vertical_unit = 4099,
};

struct Unit {
  int epsg_code;
  double metres;
  /// Each is between spaces.
  std::string_view names;
};

constexpr Unit kUnits[] = {
    {9001, 1, " m metre metres meter meters "},
    {1033, 0.01, " cm centimetre centimetres centimeter centimeters "},
    {1025, 0.001, " mm millimetre millimetres millimeter millimeters "},
    {9036, 1000, " km kilometre kilometres kilometer kilometers "},
    {9002, kFoot, " ft foot feet "},
    {9003, kSurveyFoot, " us-ft ftus "},
    {-1, kFoot / 12, " in inch inches "},
};

struct Codes {
  int first;
  int last;
};

// A key may give a system's EPSG code and no unit. Those that are not in metres are in these
// blocks. The various feet differ too little to matter to a model.
constexpr Codes kProjectedInFeet[] = {
    {2136, 2136},   {2155, 2155},   {2159, 2160},   {2194, 2194},   {2204, 2204},   {2222, 2289},
    {2314, 2314},   {2867, 2930},   {2964, 2968},   {3080, 3080},   {3102, 3102},   {3404, 3404},
    {3407, 3407},   {3417, 3438},   {3728, 3739},   {3753, 3760},   {3991, 3992},   {4217, 4217},
    {5588, 5589},   {5623, 5625},   {5646, 5646},   {5654, 5655},   {6128, 6129},   {6141, 6141},
    {6200, 6202},   {6391, 6391},   {6923, 6923},   {6925, 6925},   {6966, 6966},   {6997, 6997},
    {7587, 7645},   {9748, 9749},   {10481, 10481}, {10516, 10516}, {10622, 10622}, {10911, 10916},
    {10980, 10987}, {20050, 20050}, {23301, 23333}, {24100, 24100}, {26729, 26813}, {26847, 26870},
    {29872, 29872}, {32001, 32058}, {32064, 32077}, {32099, 32099}, {32164, 32167}, {32664, 32667}};
/// In feet and metres by turns, or in yards, links or chains.
constexpr Codes kProjectedInDoubt[] = {
    {2066, 2066},   {2992, 2994},   {3089, 3091},   {3139, 3140},   {3167, 3167},   {3359, 3365},
    {3441, 3459},   {3479, 3700},   {4399, 4457},   {5472, 5472},   {6405, 6633},   {6785, 6887},
    {7057, 7370},   {8035, 8540},   {22300, 22300}, {24370, 24374}, {24382, 24382}, {24571, 24571},
    {27291, 27292}, {29871, 29871}, {30200, 30200}};
constexpr Codes kVerticalInFeet[] = {{5614, 5614}, {5702, 5702}, {5754, 5754}, {6130, 6132},
                                     {6358, 6360}, {8050, 8053}, {8228, 8228}, {10919, 10919}};
/// Lower codes name a datum or an ellipsoid, which has no unit.
constexpr Codes kVerticalSystems[] = {{5600, 32766}};

bool is_among(int code, std::span<const Codes> blocks) {
  return std::ranges::any_of(blocks, [&](Codes b) { return b.first <= code && code <= b.last; });
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail<ValueError>("units", parts...);
}

/// The last one, since a writer may append a newer.
std::string_view contents_of(const io::LasHeader& header, Record id) {
  std::string_view data;
  for (const io::LasRecord& record : header.records) {
    if (record.user == "LASF_Projection" && Record{record.id} == id) data = record.data;
  }
  return data;
}

/// The directory is rows of four 16-bit numbers: a heading, and then the keys.
class GeoKeys {
 public:
  explicit GeoKeys(const io::LasHeader& header)
      : doubles_(contents_of(header, Record::doubles)), texts_(contents_of(header, Record::texts)) {
    const std::string_view rows = contents_of(header, Record::keys);
    const std::size_t count = io::value_at<std::uint16_t>(rows, 6);
    for (std::size_t row = 1; row <= count && 8 * row + 8 <= rows.size(); ++row) {
      const auto entry = io::value_at<Entry>(rows, 8 * row);
      entries_[entry.key] = entry;
    }
  }

  /// 0, which is GeoTIFF's "undefined", if there is none.
  [[nodiscard]] int code(Key key) const { return find(key, Record::none).value; }

  [[nodiscard]] double real(Key key) const {
    const Entry entry = find(key, Record::doubles);
    return entry.count > 0 ? io::value_at<double>(doubles_, sizeof(double) * entry.value) : 0;
  }

  [[nodiscard]] std::string_view text(Key key) const {
    const Entry entry = find(key, Record::texts);
    return texts_.substr(std::min<std::size_t>(entry.value, texts_.size()), entry.count);
  }

 private:
  /// `value` is an index into the record `place`, if there is one.
  struct Entry {
    Key key;
    Record place;
    std::uint16_t count;
    std::uint16_t value;
  };

  [[nodiscard]] Entry find(Key key, Record place) const {
    const auto found = entries_.find(key);
    return found != entries_.end() && found->second.place == place ? found->second : Entry{};
  }

  std::string_view doubles_;
  std::string_view texts_;
  std::map<Key, Entry> entries_;
};

/// Stands for a unit that the keys give in a way that cannot be resolved here.
constexpr double kUnknown = 0;

std::optional<double> unit_with_code(int code) {
  constexpr Codes kLengths[] = {{9001, 9099}, {9300, 9302}};
  const auto* const unit = std::ranges::find(kUnits, code, &Unit::epsg_code);
  if (unit != std::end(kUnits)) return unit->metres;
  return is_among(code, kLengths) ? std::optional(kUnknown) : std::nullopt;
}

std::optional<double> horizontal_unit(const GeoKeys& keys) {
  constexpr int kUserDefined = 32767;
  const int code = keys.code(Key::linear_unit);
  if (code == kUserDefined) {
    const double size = keys.real(Key::linear_unit_size);
    return std::isnormal(size) && size > 0 ? size : kUnknown;
  }
  if (const auto unit = unit_with_code(code)) return unit;
  const int system = keys.code(Key::projected_system);
  // A citation may go on to the vertical system, after a plus.
  const auto cites_feet = [&](Key key) {
    return io::names_feet(keys.text(key).substr(0, keys.text(key).find('+')));
  };
  if (is_among(system, kProjectedInFeet) || cites_feet(Key::projected_citation) ||
      cites_feet(Key::citation)) {
    return kSurveyFoot;
  }
  return is_among(system, kProjectedInDoubt) ? std::optional(kUnknown) : std::nullopt;
}

std::optional<double> vertical_unit(const GeoKeys& keys) {
  if (const auto unit = unit_with_code(keys.code(Key::vertical_unit))) return unit;
  const int system = keys.code(Key::vertical_system);
  if (is_among(system, kVerticalInFeet)) return kSurveyFoot;
  return is_among(system, kVerticalSystems) ? std::optional(1.0) : std::nullopt;
}

CoordinateSystem system_of(const GeoKeys& keys) {
  const int type = keys.code(Key::model_type);
  const bool is_only_geodetic = type == 0 && keys.code(Key::geodetic_system) != 0 &&
                                keys.code(Key::projected_system) == 0 &&
                                keys.code(Key::linear_unit) == 0;
  if (type == 2 || is_only_geodetic) return {Kind::geographic};
  if (type == 3) return {Kind::geocentric};
  return {Kind::planar, horizontal_unit(keys), vertical_unit(keys)};
}

/// The header's global encoding says which kind of record holds. The other fills its gaps.
CoordinateSystem system_of(const io::LasHeader& header) {
  constexpr std::uint16_t kUsesWkt = 1 << 4;
  CoordinateSystem first = system_of(GeoKeys(header));
  CoordinateSystem second = io::parse_wkt(contents_of(header, Record::wkt));
  if ((io::value_at<std::uint16_t>(header.identity, 2) & kUsesWkt) != 0) std::swap(first, second);
  if (first.kind != Kind::planar) return first;
  if (first.horizontal.value_or(kUnknown) == kUnknown &&
      (second.horizontal || second.kind != Kind::planar)) {
    first.kind = second.kind;
    first.horizontal = second.horizontal;
  }
  const bool agree = std::abs(first.horizontal.value_or(1) - second.horizontal.value_or(1)) < 1e-3;
  if (first.vertical.value_or(kUnknown) == kUnknown && second.vertical && agree) {
    first.vertical = second.vertical;
  }
  return first;
}

double unit_named(std::string_view text) {
  const std::string name = io::lowered(io::trimmed(text));
  for (const Unit& unit : kUnits) {
    if (unit.names.find(' ' + name + ' ') != std::string_view::npos) return unit.metres;
  }
  const double metres = io::parse_real(name).value_or(0);
  if (!std::isnormal(metres) || metres < 0) {
    refuse(io::in_quotes(text), " is not one of m, cm, mm, km, ft, us-ft and in, nor a positive ",
           "number of metres");
  }
  return metres;
}

}  // namespace

Units units_named(std::string_view text) {
  const std::size_t comma = text.find(',');
  if (comma == std::string_view::npos) return {unit_named(text)};
  return {unit_named(text.substr(0, comma)), unit_named(text.substr(comma + 1))};
}

Units units_of(const io::LasHeader& header) {
  const CoordinateSystem system = system_of(header);
  if (system.kind != Kind::planar) {
    refuse("the file's coordinates are ",
           system.kind == Kind::geographic ? "in degrees" : "geocentric, with no axis that is up",
           "; project them, to UTM for example, or give --units if its header is wrong");
  }
  const double horizontal = system.horizontal.value_or(1);
  const Units units{horizontal, system.vertical.value_or(horizontal)};
  if (units.horizontal == kUnknown || units.vertical == kUnknown) {
    refuse("the file's GeoTIFF keys give its unit only by a code that voxlace cannot look up; ",
           "give --units");
  }
  return units;
}

}  // namespace voxlace
