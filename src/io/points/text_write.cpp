#include "io/points/colours.h"
#include "io/points/formats.h"
#include "io/points/text_names.h"
#include "io/points/text_words.h"

namespace voxlace::io {
namespace {

/// "0 1 2" would look like the numbers of the columns.
bool may_start_like_a_header(const Plan& plan) {
  if (plan.first.positions.rows() == 0) return true;
  for (int axis = 0; axis < 3; ++axis) {
    double value = 0;
    load_values(plan.fields[axis].values, {&value, 1});
    if (value != axis) return false;
  }
  return true;
}

}  // namespace

char separator_for(const Origin& output) {
  const std::string extension = extension_of(output.name);
  return extension == ".csv" ? ',' : extension == ".tsv" ? '\t' : ' ';
}

std::unique_ptr<Encoder> encode_text(const Plan& plan) {
  RecordLayout layout =
      plan.layout([](const FieldView& f) { return accumulator_of(f.values.dtype); });
  const std::string extension = extension_of(plan.output.name);
  if (extension == ".pts") layout = with_byte_colours(plan, layout);
  std::vector<std::string> names(layout.columns.size());
  std::ranges::transform(layout.columns, names.begin(), &Column::name);

  const char separator = separator_for(plan.output);
  const std::string header = joined(names, {&separator, 1}) + '\n';
  if (extension == ".pts") plan.output.append(std::to_string(plan.count()) + '\n');
  // Files of blanks have no header by custom, so theirs is a comment, and only where it is needed.
  const bool is_plain = extension == ".pts" ? names == pts_names(names.size()) : names.size() == 3;
  if (separator != ' ') {
    plan.output.append(header);
  } else if (!is_plain || may_start_like_a_header(plan)) {
    plan.output.append("# " + header);
  }
  return table_encoder(plan.output, std::move(layout), separator);
}

}  // namespace voxlace::io
