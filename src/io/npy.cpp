#include "io/npy.h"

#include <algorithm>

#include "voxlace/context.h"
#include "voxlace/io.h"

namespace voxlace::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr TypeCode kTypes[] = {
    {"i1", DType::int8},      {"i2", DType::int16},       {"i4", DType::int32},
    {"i8", DType::int64},     {"u1", DType::uint8},       {"u2", DType::uint16},
    {"u4", DType::uint32},    {"u8", DType::uint64},      {"f2", DType::float16},
    {"f4", DType::float32},   {"f8", DType::float64},     {"b1", DType::uint8},
    {"c8", DType::complex64}, {"c16", DType::complex128},
};

}  // namespace

NpyHeader read_npy_header(Input& input) {
  if (!kMagic.starts_with(input.peek(kMagic.size()).substr(0, kMagic.size()))) {
    input.refuse("not a NumPy file: it does not start with \\x93NUMPY");
  }
  const int version = value_at<std::uint8_t>(input.take(kMagic.size() + 2), kMagic.size());
  if (version < 1 || version > 3) input.refuse("NumPy format ", version, " is not supported");
  const std::uint32_t length = version == 1 ? value_at<std::uint16_t>(input.take(2), 0)
                                            : value_at<std::uint32_t>(input.take(4), 0);
  input.check_limit(length, "bytes of header", "kMaxHeaderBytes", kMaxHeaderBytes);

  const auto dict = parse_python_literal(input.take(length));
  const auto entry = [&](std::string_view key) -> const PythonLiteral& {
    const PythonLiteral* const value = dict ? dict->find(key) : nullptr;
    if (value == nullptr) input.refuse("the header is malformed: it gives no ", key);
    return *value;
  };
  const std::string& order = entry("fortran_order").text;
  if (order != "True" && order != "False") input.refuse("fortran_order is ", in_quotes(order));
  return {entry("descr"), npy_shape(input, entry("shape")), order == "True"};
}

NpyType npy_type(const Origin& origin, const PythonLiteral& description) {
  const std::string_view text = description.text;
  if (description.is_sequence) origin.refuse("nested records are not supported");
  const auto length =
      text.size() > 2 ? parse_integer(text.substr(2, text.find('[') - 2)) : std::nullopt;
  if (!length || *length < 0 || *length > kMaxHeaderBytes || text[1] == 'O') {
    origin.refuse("the element type ", in_quotes(text), " is not supported");
  }
  const auto* const known = std::ranges::find(kTypes, text.substr(1), &TypeCode::code);
  return {static_cast<std::size_t>(text[1] == 'U' ? 4 * *length : *length),
          known == std::end(kTypes) ? std::nullopt : std::optional(known->dtype), text[0] == '>'};
}

Shape npy_shape(const Origin& origin, const PythonLiteral& literal) {
  if (!literal.is_sequence || literal.items.size() > kMaxRank) {
    origin.refuse("a shape is malformed");
  }
  Shape shape;
  for (const PythonLiteral& item : literal.items) {
    // Python 2 wrote an L after long integers.
    const auto extent = parse_integer(item.text.substr(0, item.text.find('L')));
    if (!extent || *extent < 0) origin.refuse("a shape holds ", in_quotes(item.text));
    shape.push_back(*extent);
  }
  return shape;
}

Array read_npy_array(Input& input) {
  const NpyHeader header = read_npy_header(input);
  const NpyType type = npy_type(input, header.description);
  if (!type.dtype)
    input.refuse("an array holds ", in_quotes(header.description.text), ", not numbers");
  double bytes = static_cast<double>(type.size);  // empty axes aside, so that no stride overflows
  for (const std::int64_t extent : header.shape)
    bytes *= std::max(1.0, static_cast<double>(extent));
  const bool is_empty = std::ranges::count(header.shape, 0) > 0;
  if (bytes > (is_empty ? 0x1p60 : static_cast<double>(input.left()))) {
    input.refuse("the file is cut off: it has no room for an array of shape ", header.shape);
  }

  Shape stored;
  for (int axis = 0; axis < header.shape.size(); ++axis) {
    stored.push_back(header.shape[header.fortran_order ? header.shape.size() - 1 - axis : axis]);
  }
  Array array = Context().empty(stored, *type.dtype);
  auto* const data = static_cast<char*>(array.address());
  for (std::size_t done = 0; done < array.bytes();) {
    done += input.take(std::min(kBlockBytes, array.bytes() - done)).copy(data + done, kBlockBytes);
  }
  const std::size_t part = is_complex(*type.dtype) ? type.size / 2 : type.size;
  for (std::size_t at = 0; type.big_endian && at < array.bytes(); at += part) {
    std::reverse(data + at, data + at + part);
  }
  for (int axis = 0; header.fortran_order && axis < array.rank() / 2; ++axis) {
    array = array.swapaxes(axis, array.rank() - 1 - axis);
  }
  return array;
}

Array read_array(const std::filesystem::path& path) {
  Input input{File(path)};
  return read_npy_array(input);
}

DType npy_storable(DType dtype) { return dtype == DType::bfloat16 ? DType::float32 : dtype; }

std::string npy_description(DType dtype) {
  return "'<" + std::string(std::ranges::find(kTypes, dtype, &TypeCode::dtype)->code) + "'";
}

std::string format_npy_header(const std::string& description, const Shape& shape) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << "{'descr': " << description << ", 'fortran_order': False, 'shape': " << shape << ", }";
  std::string dict = text.str();
  // Version 3 allows UTF-8 and long headers, but version 1 is what every reader knows.
  const bool is_plain =
      dict.size() < 60000 && std::ranges::none_of(dict, [](char c) { return (c & 0x80) != 0; });
  const std::size_t length_size = is_plain ? 2 : 4;
  std::string header = std::string(kMagic) + (is_plain ? '\1' : '\3') + '\0';
  constexpr std::size_t kAlignment = 64;
  dict.append(kAlignment - 1 - (header.size() + length_size + dict.size()) % kAlignment, ' ');
  dict += '\n';
  for (std::size_t i = 0; i < length_size; ++i) header += static_cast<char>(dict.size() >> 8 * i);
  return header + dict;
}

}  // namespace voxlace::io
