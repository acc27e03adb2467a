//===- Format.cpp - Bundles as files --------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A file is a header, then three sections: the launch description in JSON, the
// PTX and the cubin. The magic and the version keep their places for ever.
//
//===----------------------------------------------------------------------===//

#include "truchet/Bundle/Format.h"
#include "truchet/Bundle/Queries.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::bundle;

namespace {

constexpr StringLiteral magic = "TRUCHET-BNDL";
constexpr unsigned numSections = 3;
constexpr unsigned maxNesting = 512;

struct Header {
  char magic[12];
  support::ulittle32_t version;
  /// Of everything after the header.
  support::ulittle64_t checksum;
  support::ulittle64_t sectionSizes[numSections];
};

//===----------------------------------------------------------------------===//
// The description's schema, which the writer and the reader share
//===----------------------------------------------------------------------===//

ArrayRef<StringLiteral> getNames(Expression::Kind) {
  static constexpr StringLiteral names[] = {
      "constant",          "scalar", "extent", "stride", "sm_count",
      "resident_clusters", "add",    "sub",    "mul",    "floor_div",
      "ceil_div",          "mod",    "min",    "max"};
  return names;
}

ArrayRef<StringLiteral> getNames(Requirement::Relation) {
  static constexpr StringLiteral names[] = {"==", "<="};
  return names;
}

ArrayRef<StringLiteral> getNames(EntryArgument::Kind) {
  static constexpr StringLiteral names[] = {"address", "scalar", "int32",
                                            "int64", "tensor_map"};
  return names;
}

/// Calls `field(name, member)` for each member of a possibly const record.
template <typename Record, typename Visitor>
void visitFields(Record &record, Visitor field) {
  using T = std::remove_const_t<Record>;
  if constexpr (std::is_same_v<T, Expression>) {
    field("kind", record.kind);
    field("value", record.value);
    field("parameter", record.parameter);
    field("operands", record.operands);
  } else if constexpr (std::is_same_v<T, Parameter>) {
    field("name", record.name);
    field("type", record.type);
    field("is_tensor", record.isTensor);
    field("shape", record.shape);
    field("unit_stride_mode", record.unitStrideMode);
    field("alignment", record.alignment);
    field("written", record.written);
  } else if constexpr (std::is_same_v<T, Requirement>) {
    field("left", record.left);
    field("relation", record.relation);
    field("right", record.right);
    field("message", record.message);
    field("location", record.location);
  } else if constexpr (std::is_same_v<T, TensorMap>) {
    field("parameter", record.parameter);
    field("extents", record.extents);
    field("strides", record.strides);
    field("box", record.box);
    field("swizzle_bytes", record.swizzleBytes);
    field("gaps", record.hasGaps);
  } else if constexpr (std::is_same_v<T, Workspace>) {
    field("name", record.name);
    field("type", record.type);
    field("shape", record.shape);
  } else if constexpr (std::is_same_v<T, EntryArgument>) {
    field("kind", record.kind);
    field("index", record.index);
    field("value", record.value);
  } else if constexpr (std::is_same_v<T, NamedRange>) {
    field("name", record.name);
    field("begin", record.begin);
    field("size", record.size);
  } else if constexpr (std::is_same_v<T, LaunchStep>) {
    field("entry", record.entry);
    field("grid", record.grid);
    field("cluster", record.cluster);
    field("threads", record.threads);
    field("shared_bytes", record.sharedBytes);
    field("arguments", record.arguments);
    field("buffers", record.buffers);
    field("barriers", record.barriers);
    field("roles", record.roles);
    field("is_dependent", record.isDependent);
    field("peak_pressure", record.peakPressure);
  } else if constexpr (std::is_same_v<T, ZeroStep>) {
    field("workspace", record.workspace);
  } else if constexpr (std::is_same_v<T, Insertion>) {
    field("kind", record.kind);
    field("reason", record.reason);
    field("location", record.location);
  } else if constexpr (std::is_same_v<T, Remark>) {
    field("kind", record.kind);
    field("message", record.message);
    field("location", record.location);
    field("callers", record.callers);
    field("is_warning", record.isWarning);
  } else {
    static_assert(std::is_same_v<T, Bundle>);
    field("name", record.name);
    field("arch", record.arch);
    field("parameters", record.parameters);
    field("requirements", record.requirements);
    field("tensor_maps", record.tensorMaps);
    field("workspaces", record.workspaces);
    field("steps", record.steps);
    field("insertions", record.insertions);
    field("remarks", record.remarks);
  }
}

using Step = std::variant<ZeroStep, LaunchStep>;

template <typename T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;
template <typename T>
concept Sequence = requires(T items) { items.begin(); };

template <typename T>
json::Value encode(const T &value) {
  if constexpr (std::is_integral_v<T>) {
    return value;
  } else if constexpr (std::is_same_v<T, std::string>) {
    return json::isUTF8(value) ? value : json::fixUTF8(value);
  } else if constexpr (std::is_same_v<T, DataType>) {
    return getName(value);
  } else if constexpr (std::is_enum_v<T>) {
    return getNames(value)[static_cast<size_t>(value)];
  } else if constexpr (Optional<T>) {
    return value ? encode(*value) : nullptr;
  } else if constexpr (Sequence<T>) {
    json::Array items;
    for (const auto &item : value)
      items.push_back(encode(item));
    return items;
  } else if constexpr (std::is_same_v<T, Step>) {
    if (const auto *zero = std::get_if<ZeroStep>(&value))
      return json::Object{{"zero", encode(*zero)}};
    return json::Object{{"launch", encode(std::get<LaunchStep>(value))}};
  } else {
    json::Object object;
    visitFields(value, [&](StringRef name, const auto &member) {
      object[name] = encode(member);
    });
    return object;
  }
}

/// A missing field keeps its default, and an unknown one is ignored.
template <typename T>
bool decode(const json::Value &source, T &value) {
  if constexpr (std::is_same_v<T, bool>) {
    value = source.getAsBoolean().value_or(false);
    return source.kind() == json::Value::Boolean;
  } else if constexpr (std::is_integral_v<T>) {
    std::optional<int64_t> number = source.getAsInteger();
    value = static_cast<T>(number.value_or(0));
    return number == static_cast<int64_t>(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = source.getAsString().value_or("");
    return source.kind() == json::Value::String;
  } else if constexpr (std::is_same_v<T, DataType>) {
    std::optional<DataType> type =
        parseDataType(source.getAsString().value_or(""));
    value = type.value_or(value);
    return type.has_value();
  } else if constexpr (std::is_enum_v<T>) {
    ArrayRef<StringLiteral> names = getNames(value);
    const auto *found = find(names, source.getAsString().value_or(""));
    value = static_cast<T>(found - names.begin());
    return found != names.end();
  } else if constexpr (Optional<T>) {
    return source.getAsNull() || decode(source, value.emplace());
  } else if constexpr (Sequence<T>) {
    const json::Array *items = source.getAsArray();
    if (!items)
      return false;
    if constexpr (requires { value.resize(0); })
      value.resize(items->size());
    return value.size() == items->size() &&
           std::equal(items->begin(), items->end(), value.begin(),
                      [](const json::Value &item, auto &element) {
                        return decode(item, element);
                      });
  } else {
    const json::Object *object = source.getAsObject();
    if (!object)
      return false;
    if constexpr (std::is_same_v<T, Step>) {
      if (const json::Value *zero = object->get("zero"))
        return decode(*zero, value.template emplace<ZeroStep>());
      const json::Value *launch = object->get("launch");
      return launch && decode(*launch, value.template emplace<LaunchStep>());
    } else {
      bool succeeded = true;
      visitFields(value, [&](StringRef name, auto &member) {
        if (const json::Value *field = object->get(name))
          succeeded &= decode(*field, member);
      });
      return succeeded;
    }
  }
}

} // namespace

/// The JSON parser recurses, so its input's depth has to be bounded first.
static bool nestsTooDeeply(StringRef text) {
  int depth = 0;
  bool inString = false;
  for (size_t index = 0; index < text.size(); ++index) {
    char character = text[index];
    if (character == '"')
      inString = !inString;
    else if (inString)
      index += character == '\\';
    else if (character == '[' || character == '{')
      ++depth;
    else if (character == ']' || character == '}')
      --depth;
    if (depth > static_cast<int>(maxNesting))
      return true;
  }
  return false;
}

bool bundle::isBundle(StringRef bytes) { return bytes.starts_with(magic); }

std::string bundle::serialize(const Bundle &bundle) {
  std::string description = formatv("{0}\n", encode(bundle));
  std::string body = description + bundle.ptx + bundle.cubin;
  Header header;
  copy(magic, header.magic);
  header.version = formatVersion;
  header.checksum = xxh3_64bits(body);
  header.sectionSizes[0] = description.size();
  header.sectionSizes[1] = bundle.ptx.size();
  header.sectionSizes[2] = bundle.cubin.size();
  return std::string(reinterpret_cast<char *>(&header), sizeof header) + body;
}

Expected<Bundle> bundle::deserialize(StringRef bytes) {
  if (!isBundle(bytes))
    return createStringError("this is not a Truchet bundle");
  auto damaged = [](const Twine &reason) {
    return createStringError("the bundle is damaged: " + reason +
                             "; compile it again");
  };
  Header header;
  if (bytes.size() < sizeof header)
    return damaged("it ends inside its header");
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.version > formatVersion)
    return createStringError(
        "the bundle has format version %u, but this Truchet reads versions up "
        "to %u; upgrade Truchet or compile the kernel again",
        static_cast<unsigned>(header.version), formatVersion);

  StringRef body = bytes.drop_front(sizeof header);
  if (xxh3_64bits(body) != header.checksum)
    return damaged("its checksum is wrong");
  StringRef sections[numSections];
  for (auto [section, size] : zip(sections, header.sectionSizes)) {
    if (size > body.size())
      return damaged("a section runs past its end");
    section = body.take_front(size);
    body = body.drop_front(size);
  }
  if (!body.empty())
    return damaged("its sections do not fill it");

  if (nestsTooDeeply(sections[0]))
    return damaged("its description nests too deeply");
  Expected<json::Value> description = json::parse(sections[0]);
  if (!description)
    return damaged(toString(description.takeError()));
  Bundle bundle;
  if (!decode(*description, bundle))
    return damaged("its description has a field of the wrong type");
  bundle.ptx = sections[1];
  bundle.cubin = sections[2];
  if (Error error = verify(bundle))
    return error;
  return bundle;
}
