//===- Fatbin.cpp - Finds the PTX in a fat binary -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// NVIDIA documents only the wrapper, in fatbinary_section.h. The rest is what
// its `fatbinary` tool writes: a header, and then entries, each of which is a
// header and its payload.
//
//===----------------------------------------------------------------------===//

#include "Driver/Fatbin.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Compression.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;
using llvm::StringRef;

namespace {
struct Wrapper {
  static constexpr StringRef magic = "\xB1\x43\x62\x46";
  uint32_t magicNumber, version;
  const char *data;
};

struct Header {
  static constexpr StringRef magic = "\x50\xED\x55\xBA";
  uint32_t magicNumber;
  uint16_t version, headerBytes;
  uint64_t entryBytes;
};

struct EntryHeader {
  static constexpr uint16_t ptxKind = 1;
  enum Flags : uint32_t {
    Lz4 = 1 << 13,
    Zstd = 1 << 15,
    /// The suffixes `a` and `f` of the target.
    Specific = 1 << 20,
    Family = 1 << 21,
  };
  uint16_t kind, version;
  uint32_t headerBytes;
  uint64_t payloadBytes;
  uint32_t compressedBytes, optionsOffset, isaVersion, sm;
  uint32_t nameOffset, nameBytes;
  uint64_t flags, unused, uncompressedBytes;
};
static_assert(sizeof(EntryHeader) == 64);
} // namespace

static llvm::Error reportDamage() {
  return llvm::createStringError("the fat binary is damaged");
}

/// The image may be a shorter string.
static bool startsWith(const void *image, StringRef magic) {
  return !std::strncmp(static_cast<const char *>(image), magic.data(),
                       magic.size());
}

template <typename T>
static T load(const void *bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// LZ4's block format: runs of literal bytes, each but the last followed by a
/// repetition of earlier output.
static llvm::Error decompressLz4(StringRef input, std::string &output,
                                 size_t size) {
  constexpr unsigned longerThanNibble = 15, shortestMatch = 4;
  auto take = [&]() -> unsigned {
    uint8_t byte = input.empty() ? 0 : input.front();
    input = input.substr(1);
    return byte;
  };
  auto takeLength = [&](size_t length) {
    for (unsigned more = length == longerThanNibble ? 255 : 0; more == 255;)
      length += more = take();
    return length;
  };
  while (!input.empty()) {
    unsigned token = take();
    size_t literals = takeLength(token >> 4);
    if (literals > input.size() || literals > size - output.size())
      return reportDamage();
    output += input.take_front(literals);
    input = input.drop_front(literals);
    if (input.empty())
      break;
    size_t distance = take();
    distance |= take() << 8;
    size_t length = takeLength(token & 15) + shortestMatch;
    if (!distance || distance > output.size() || length > size - output.size())
      return reportDamage();
    while (length--)
      output += output[output.size() - distance];
  }
  return output.size() == size ? llvm::Error::success() : reportDamage();
}

llvm::Expected<std::string> EmbeddedPtx::read(uint64_t maxBytes) const {
  if (compression == None)
    return stored.str();
  if (uncompressedBytes > maxBytes)
    return llvm::createStringError("its PTX is above the limit of " +
                                   llvm::Twine(maxBytes) + " bytes");
  std::string text;
  if (compression == Lz4) {
    if (llvm::Error error = decompressLz4(stored, text, uncompressedBytes))
      return error;
    return text;
  }
  size_t size = uncompressedBytes;
  text.resize(size);
  if (llvm::errorToBool(llvm::compression::zstd::decompress(
          llvm::arrayRefFromStringRef(stored),
          reinterpret_cast<uint8_t *>(text.data()), size)))
    return reportDamage();
  return text;
}

bool emulator::isFatbin(const void *image) {
  return startsWith(image, Wrapper::magic) || startsWith(image, Header::magic);
}

static EmbeddedPtx describePtx(const EntryHeader &entry, StringRef payload) {
  EmbeddedPtx ptx;
  ptx.target = "sm_" + std::to_string(entry.sm) +
               (entry.flags & EntryHeader::Specific ? "a"
                : entry.flags & EntryHeader::Family ? "f"
                                                    : "");
  ptx.compression = entry.flags & EntryHeader::Zstd  ? EmbeddedPtx::Zstd
                    : entry.flags & EntryHeader::Lz4 ? EmbeddedPtx::Lz4
                                                     : EmbeddedPtx::None;
  ptx.stored =
      ptx.compression ? payload.take_front(entry.compressedBytes) : payload;
  ptx.uncompressedBytes = entry.uncompressedBytes;
  return ptx;
}

llvm::Expected<std::vector<EmbeddedPtx>> emulator::listPtx(const void *image,
                                                           uint64_t size) {
  // A wrapper holds a pointer, and so never comes from a file of known size.
  if (size == UINT64_MAX && startsWith(image, Wrapper::magic))
    image = load<Wrapper>(image).data;
  if (!image || size < sizeof(Header) || !startsWith(image, Header::magic))
    return reportDamage();
  auto header = load<Header>(image);
  if (header.headerBytes > size ||
      header.entryBytes > size - header.headerBytes)
    return reportDamage();

  using Rank = std::tuple<unsigned, bool, bool>;
  std::multimap<Rank, EmbeddedPtx, std::greater<>> ranked;
  StringRef rest(static_cast<const char *>(image) + header.headerBytes,
                 header.entryBytes);
  while (rest.size() >= sizeof(EntryHeader)) {
    auto entry = load<EntryHeader>(rest.data());
    if (entry.headerBytes < sizeof entry || entry.headerBytes > rest.size() ||
        entry.payloadBytes > rest.size() - entry.headerBytes)
      return reportDamage();
    StringRef payload = rest.substr(entry.headerBytes, entry.payloadBytes);
    if (entry.kind == EntryHeader::ptxKind)
      ranked.emplace(Rank(entry.sm, entry.flags & EntryHeader::Specific,
                          entry.flags & EntryHeader::Family),
                     describePtx(entry, payload));
    rest = rest.drop_front(entry.headerBytes + entry.payloadBytes);
  }
  std::vector<EmbeddedPtx> list;
  llvm::append_range(list, llvm::make_second_range(ranked));
  return list;
}
