// Raw float32 points. Such a file has no header, so its values must vouch for its width.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "io/points/formats.h"

namespace voxlace::io {
namespace {

constexpr int kWidestGuess = 16;
constexpr int kWidestDoubt = 64;
constexpr int kWidestFaintDoubt = 256;
/// Fewer say too little about the file.
constexpr std::size_t kFewestValues = 256;
/// Less evidence than this shows nothing.
constexpr double kPlain = 0.1;
/// Less than this may be the trace of wider rows, which have coordinates in few of their columns.
constexpr double kStrong = 0.3;

/// The sign and exponent of each leading value, renumbered from 0. Coordinates, colours and
/// intensities differ in these, however the points are ordered.
class Magnitudes {
 public:
  /// Of every `step`th value, from `first`.
  explicit Magnitudes(std::string_view bytes, int first = 0, int step = 1) {
    std::array<std::size_t, 512> numbers{};
    for (std::size_t i = first; i < bytes.size() / sizeof(float); i += step) {
      std::size_t& number = numbers[value_at<std::uint32_t>(bytes, i * sizeof(float)) >> 23];
      if (number == 0) number = ++kinds_;
      values_.push_back(static_cast<std::uint16_t>(number - 1));
    }
  }

  /// How much a value's column says about its magnitude if rows have this width, in nats for each
  /// value: their mutual information, less twice what chance alone gives.
  [[nodiscard]] double evidence_for(int width) const {
    const auto columns = static_cast<std::size_t>(width);
    std::vector<int> joint(columns * kinds_);
    for (std::size_t first = 0; first < values_.size(); first += columns) {
      for (std::size_t i = 0; i < std::min(columns, values_.size() - first); ++i) {
        ++joint[i * kinds_ + values_[first + i]];
      }
    }
    std::vector<int> overall(kinds_);
    for (std::size_t cell = 0; cell < joint.size(); ++cell) overall[cell % kinds_] += joint[cell];
    double information = 0;
    for (std::size_t cell = 0; cell < joint.size(); ++cell) {
      const double count = joint[cell];
      if (count > 0) information += count * std::log(count * width / overall[cell % kinds_]);
    }
    return (information - static_cast<double>(joint.size())) / static_cast<double>(values_.size());
  }

 private:
  std::vector<std::uint16_t> values_;
  std::size_t kinds_ = 0;
};

/// The width at which the values plainly repeat, with a preference for `usual`.
std::optional<int> evident_width(std::string_view bytes, int usual) {
  constexpr double kNearly = 0.75;
  const Magnitudes magnitudes(bytes);
  std::array<double, kWidestGuess + 1> evidence{};
  for (int width = 3; width <= kWidestGuess; ++width) {
    evidence[width] = magnitudes.evidence_for(width);
  }
  const double best = std::ranges::max(evidence);
  if (best < kPlain) return {};
  if (evidence[usual] >= kNearly * best) return usual;
  int width = 3;
  while (evidence[width] < kNearly * best) ++width;
  // Rows of the usual width that follow a cycle, as a grid's do, explain more than either alone.
  if (evidence[width] >= kNearly * magnitudes.evidence_for(std::lcm(width, usual))) return width;
  return evidence[usual] >= kPlain ? std::optional(usual) : std::nullopt;
}

/// Whether what follows z in each row is a fraction of one or a whole number, as intensities and
/// rings are.
bool has_usual_fields(std::string_view bytes, int usual) {
  for (std::size_t i = 0; i < bytes.size() / sizeof(float); ++i) {
    const auto value = value_at<float>(bytes, i * sizeof(float));
    if (i % usual >= 3 && (value < 0 || (value > 1 && value != std::trunc(value)))) return false;
  }
  return true;
}

/// Whether rows of this width start with coordinates, and go on with only colours, normals and the
/// like. In narrower rows, those would make most points of the cloud a speck at its origin.
bool has_coordinates_then_fields(std::string_view bytes, int width) {
  constexpr std::size_t kFewestRows = 5;
  const std::size_t count = bytes.size() / sizeof(float);
  const std::size_t rows = count / width;
  std::size_t coordinates = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const float size = std::abs(value_at<float>(bytes, i * sizeof(float)));
    if (!(size > 1 && size != std::trunc(size))) continue;
    if (i % width >= 3) return false;
    ++coordinates;
  }
  return rows >= kFewestRows && coordinates >= rows;
}

/// The width of a file for which none was given. `sample` is its start.
int settled_width(const File& file, std::string_view sample, int usual) {
  const auto fits = [&](int width) { return file.size() % (width * sizeof(float)) == 0; };
  const auto refuse = [&](int narrow, int wide) {
    file.refuse("its values may be rows of ", narrow, " or of ", wide,
                " columns; say which with --columns");
  };
  const bool is_small = sample.size() < kFewestValues * sizeof(float);
  const std::optional<int> evident = is_small ? std::nullopt : evident_width(sample, usual);
  const int width = evident && *evident % usual != 0 ? *evident : usual;
  const bool is_faint = !evident || Magnitudes(sample).evidence_for(width) < kStrong;
  if (evident == usual && !is_faint) return usual;

  // If both x and y follow a longer cycle, the rows are wider, or a sensor's beams take turns. In a
  // grid one of them at most does. The wider the rows, the less their cycle shows.
  const Magnitudes x(sample, 0, width);
  const Magnitudes y(sample, 1, width);
  for (int wide = width + 1; wide <= (is_faint ? kWidestFaintDoubt : kWidestDoubt); ++wide) {
    if (!fits(wide) || (!is_faint && wide % width != 0)) continue;
    const int parts = wide / std::gcd(wide, width);
    const double cycle = is_small ? 0 : std::min(x.evidence_for(parts), y.evidence_for(parts));
    if (cycle > (is_faint ? 0 : kPlain) || has_coordinates_then_fields(sample, wide)) {
      refuse(width, wide);
    }
  }
  if (evident || (is_small && has_usual_fields(sample, usual))) return width;
  // Columns that are all alike, as x, y and z about their centre are, leave only the size to go by.
  for (int narrow = 3; narrow < usual; ++narrow) {
    if (fits(std::lcm(narrow, usual))) refuse(narrow, usual);
  }
  return usual;
}

/// Bytes of another kind, read as float32, often have a size that no coordinate has. Still larger
/// ones do not count, since sensors mark a lost return so.
void check_is_float32(const Origin& origin, std::string_view bytes, const RecordLayout& layout) {
  std::size_t coordinates = 0;
  std::size_t absurd = 0;
  for (const Column& column : layout.columns) {
    if (!axis_named(column.name)) continue;
    for (std::size_t end = layout.size; end <= bytes.size(); end += layout.size) {
      const float size = std::abs(value_at<float>(bytes, end - layout.size + column.offset));
      ++coordinates;
      if ((size > 1e12F && size < 1e29F) || std::fpclassify(size) == FP_SUBNORMAL) ++absurd;
    }
  }
  constexpr std::size_t kOneStrayPoint = 3;
  if (absurd <= std::max(kOneStrayPoint, coordinates / 20)) return;
  origin.refuse(
      "its coordinates are not float32 in rows of ", layout.size / sizeof(float),
      ": it holds float64, integers or another program's format, or needs another --columns");
}

/// The columns that a file of this name usually has.
std::vector<std::string> usual_names(const Origin& origin) {
  std::vector<std::string> names{"x", "y", "z", "intensity"};
  if (lowered(origin.name).ends_with(".pcd.bin")) names.emplace_back("ring");
  return names;
}

}  // namespace

std::unique_ptr<Decoder> decode_raw(const File& file, const ReadOptions& options) {
  constexpr std::uint64_t kSampleBytes = 1 << 17;
  const std::string sample = file.read(0, std::min(file.size(), kSampleBytes));
  std::vector<std::string> names = usual_names(file);
  const auto usual = static_cast<int>(names.size());
  const int width = options.columns ? *options.columns : settled_width(file, sample, usual);
  if (width < 3 || width > kMaxFields) {
    file.refuse("--columns must be from 3 to ", kMaxFields, ", but is ", width);
  }

  if (width != usual) names.resize(3);
  RecordLayout layout;
  for (const std::string& name :
       given_names(file, options.fields.empty() ? names : options.fields, width)) {
    if (name.empty()) {
      layout.size += sizeof(float);
    } else {
      layout.add(name, DType::float32);
    }
  }
  check_is_float32(file, sample, layout);
  if (file.size() % layout.size != 0) {
    file.refuse("its ", file.size(), " bytes are not whole points of ", width,
                " float32 values: the file is cut off, or needs another --columns");
  }
  auto decoder = std::make_unique<TableDecoder>(file.size() / layout.size);
  decoder->add(Input(file), layout);
  if (!options.columns && width != usual) {
    decoder->contents.warnings.push_back("its values repeat every " + std::to_string(width) +
                                         " columns, not the usual " + std::to_string(usual) +
                                         "; read with " + std::to_string(width) +
                                         " columns, which --columns confirms or overrides");
  }
  return decoder;
}

std::unique_ptr<Encoder> encode_raw(const Plan& plan) {
  const double farthest = std::max(std::ranges::max(plan.all.max), -std::ranges::min(plan.all.min));
  if (plan.first.positions.dtype() == DType::float64 && farthest >= kFarFromOrigin) {
    plan.output.refuse("float32 would lose the millimetres of coordinates as large as ", farthest,
                       "; subtract an origin, or write another format");
  }
  RecordLayout layout = plan.layout([](const FieldView&) { return DType::float32; });
  layout.size = std::max(layout.size, usual_names(plan.output).size() * sizeof(float));
  return table_encoder(plan.output, std::move(layout));
}

}  // namespace voxlace::io
