// A safetensors file is the length of a JSON header, the header, and the arrays' bytes.

#include <algorithm>

#include "io/files.h"
#include "io/json.h"
#include "voxlace/context.h"

namespace voxlace::io {
namespace {

constexpr std::string_view kMetadata = "__metadata__";

/// In the order of DType. The format has no complex128.
constexpr std::string_view kTypeNames[] = {"I8",  "I16", "I32",  "I64", "U8",  "U16", "U32",
                                           "U64", "F16", "BF16", "F32", "F64", "C64"};

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  std::int64_t begin;
  std::int64_t end;
};

Entry parse_entry(const std::string& name, const JsonValue& entry) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 56;
  const std::string type_name = entry["dtype"].text();
  const auto* const type = std::ranges::find(kTypeNames, type_name == "BOOL" ? "U8" : type_name);
  if (type == std::end(kTypeNames)) entry.refuse("has the unknown type ", in_quotes(type_name));
  const auto dtype = static_cast<DType>(type - kTypeNames);

  const std::vector<JsonValue> extents = entry["shape"].items();
  if (extents.size() > kMaxRank) entry.refuse("has more axes than kMaxRank, ", kMaxRank);
  Shape shape;
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  std::int64_t room = kLargest;  // empty axes aside, so that no stride overflows either
  for (const JsonValue& extent : extents) {
    shape.push_back(extent.integer(0, room));
    room /= std::max<std::int64_t>(shape.back(), 1);
    bytes *= shape.back();
  }

  const std::vector<JsonValue> offsets = entry["data_offsets"].items();
  if (offsets.size() != 2) entry.refuse("needs two data_offsets, but has ", offsets.size());
  const std::int64_t begin = offsets[0].integer(0, kLargest);
  const std::int64_t end = offsets[1].integer(begin, kLargest);
  if (end - begin != bytes) {
    entry.refuse("is ", dtype, " of shape ", shape, ", which takes ", bytes,
                 " bytes, but its offsets span ", end - begin);
  }
  return {name, dtype, shape, begin, end};
}

/// Arrays must follow each other with no gap or overlap, so they take no more memory than the file.
void check_layout(const Source& source, std::vector<Entry>& entries, std::int64_t data_size) {
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  std::int64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      source.refuse("array ", in_quotes(entry.name), " starts at byte ", entry.begin,
                    " of the data, but the arrays before it end at ", covered);
    }
    covered = entry.end;
  }
  if (covered != data_size) {
    source.refuse(covered > data_size ? "the file is cut off: " : "", "its arrays take ", covered,
                  " bytes, but ", data_size, " follow the header");
  }
}

}  // namespace

TensorFile parse_tensors(const Source& source) {
  const auto length = value_at<std::uint64_t>(source.bytes, 0);
  if (source.bytes.size() <= sizeof length) source.refuse("the file is cut off in its header");
  const std::string_view rest = source.bytes.substr(sizeof length);
  if (!rest.starts_with('{')) source.refuse("not a safetensors file: it has no JSON header");
  if (length > kMaxHeaderBytes) {
    source.refuse("a header of ", length, " bytes is beyond kMaxHeaderBytes, ", kMaxHeaderBytes);
  }
  if (length > rest.size()) source.refuse("the file is cut off in its header");
  const std::string_view data = rest.substr(length);

  TensorFile file;
  std::vector<Entry> entries;
  for (const auto& [name, value] :
       JsonValue::parse(rest.substr(0, length), source.name, "header").members()) {
    if (name != kMetadata) {
      entries.push_back(parse_entry(name, value.called("array " + in_quotes(name))));
    } else if (!value.is_null()) {  // MLX writes null for none
      for (const auto& [key, text] : value.members()) file.metadata[key] = text.text();
    }
  }
  check_layout(source, entries, std::ssize(data));
  for (const Entry& entry : entries) {
    const Array array = Context().empty(entry.shape, entry.dtype);
    std::copy(data.begin() + entry.begin, data.begin() + entry.end,
              static_cast<char*>(array.address()));
    file.arrays[entry.name] = array;
  }
  return file;
}

std::string format_tensors(const TensorFile& file) {
  std::vector<std::string> metadata;
  metadata.reserve(file.metadata.size());
  for (const auto& [key, text] : file.metadata) {
    metadata.push_back(json_string(key) + ':' + json_string(text));
  }
  std::vector<std::string> members{json_string(kMetadata) + ":{" + joined(metadata) + '}'};

  // The widest types come first, which aligns every array.
  std::vector<std::pair<std::string, Array>> arrays(file.arrays.begin(), file.arrays.end());
  std::ranges::stable_sort(arrays, std::greater(),
                           [](const auto& named) { return size_of(named.second.dtype()); });
  std::size_t offset = 0;
  for (const auto& [name, array] : arrays) {
    if (name == kMetadata || !array.defined() || array.device().is_cuda()) {
      fail<ValueError>("write_tensors", in_quotes(name), " must be an array on the host, and not ",
                       kMetadata);
    }
    if (array.dtype() == DType::complex128) {
      fail<TypeError>("write_tensors", in_quotes(name), " is complex128, which safetensors lacks");
    }
    std::vector<std::string> extents;
    for (const std::int64_t extent : array.shape()) extents.push_back(std::to_string(extent));
    members.push_back(json_string(name) + R"(:{"dtype":)" +
                      json_string(kTypeNames[static_cast<int>(array.dtype())]) + R"(,"shape":[)" +
                      joined(extents) + R"(],"data_offsets":[)" + std::to_string(offset) + ',' +
                      std::to_string(offset + array.bytes()) + "]}");
    offset += array.bytes();
  }

  std::string header = '{' + joined(members) + '}';
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = header.size();
  if (length > kMaxHeaderBytes) {
    fail<ValueError>("write_tensors", "the header is beyond kMaxHeaderBytes, ", kMaxHeaderBytes);
  }
  std::string bytes = pack(length);
  bytes.reserve(sizeof length + length + offset);
  bytes += header;
  for (const auto& [name, array] : arrays) bytes += bytes_of(packed(Context(), array));
  return bytes;
}

TensorFile read_tensors(const std::filesystem::path& path) {
  return parse_tensors({path.string(), read_file(path)});
}

void write_tensors(const std::filesystem::path& path, const TensorFile& file) {
  write_file(path, format_tensors(file));
}

}  // namespace voxlace::io
