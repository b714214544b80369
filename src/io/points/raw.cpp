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
/// Fewer say too little about the file.
constexpr std::size_t kFewestValues = 256;
/// Less evidence than this shows nothing.
constexpr double kPlain = 0.1;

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
      values_.push_back(number - 1);
    }
  }

  /// How much a value's column says about its magnitude if rows have this width, in nats for each
  /// value: their mutual information, less twice what chance alone gives.
  [[nodiscard]] double evidence_for(int width) const {
    const auto columns = static_cast<std::size_t>(width);
    std::vector<double> joint(columns * kinds_);
    std::vector<double> overall(kinds_);
    for (std::size_t i = 0; i < values_.size(); ++i) {
      ++joint[i % columns * kinds_ + values_[i]];
      ++overall[values_[i]];
    }
    double information = 0;
    for (std::size_t cell = 0; cell < joint.size(); ++cell) {
      if (joint[cell] == 0) continue;
      information += joint[cell] * std::log(joint[cell] * width / overall[cell % kinds_]);
    }
    return (information - static_cast<double>(joint.size())) / static_cast<double>(values_.size());
  }

 private:
  std::vector<std::size_t> values_;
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

/// The width of a file for which none was given. `sample` is its start.
int settled_width(const File& file, std::string_view sample, int usual) {
  const auto refuse = [&](int narrow, int wide) {
    file.refuse("its values may be rows of ", narrow, " or of ", wide,
                " columns; say which with --columns");
  };
  if (sample.size() < kFewestValues * sizeof(float)) {
    if (has_usual_fields(sample, usual)) return usual;
  } else if (const std::optional<int> evident = evident_width(sample, usual)) {
    if (*evident == usual) return usual;
    // If both x and y follow a longer cycle, the rows are wider, or a sensor's beams take turns. In
    // a grid one of them at most does.
    const int width = *evident % usual == 0 ? usual : *evident;
    const Magnitudes x(sample, 0, width);
    const Magnitudes y(sample, 1, width);
    for (int parts = 2; parts * width <= kWidestDoubt; ++parts) {
      const bool fits = file.size() % (parts * width * sizeof(float)) == 0;
      if (fits && std::min(x.evidence_for(parts), y.evidence_for(parts)) >= kPlain) {
        refuse(width, parts * width);
      }
    }
    return width;
  }
  // Columns that are all alike, as x, y and z about their centre are, leave only the size to go by.
  for (int width = 3; width < usual; ++width) {
    if (file.size() % (std::lcm(width, usual) * sizeof(float)) == 0) refuse(width, usual);
  }
  return usual;
}

/// Bytes of another kind, read as float32, often have a size that no coordinate has. Still larger
/// ones do not count, since sensors mark a lost return so.
void check_is_float32(const Origin& origin, std::string_view bytes, const RecordLayout& layout) {
  if (bytes.size() < kFewestValues * sizeof(float)) return;
  std::size_t coordinates = 0;
  std::size_t absurd = 0;
  for (; bytes.size() >= layout.size; bytes.remove_prefix(layout.size)) {
    for (const Column& column : layout.columns) {
      if (!axis_named(column.name)) continue;
      const float size = std::abs(value_at<float>(bytes, column.offset));
      ++coordinates;
      if (size > 1e12F && size < 1e29F) ++absurd;
    }
  }
  if (20 * absurd <= coordinates) return;
  origin.refuse("its coordinates are not float32 in rows of ", layout.size / sizeof(float),
                ": it holds float64 or another program's format, or needs another --columns");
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
