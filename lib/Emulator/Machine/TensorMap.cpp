//===- TensorMap.cpp - The 128 opaque bytes -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/TensorMap.h"
#include "Instructions/Instructions.h"
#include "Instructions/LoadStore.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;

unsigned TensorMap::getElementBytes() const {
  static constexpr uint8_t bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4};
  return elementType < FirstPacked ? bytes[elementType] : 1;
}

template <typename... Values>
static llvm::Error refuse(const char *format, Values... values) {
  return llvm::createStringError(llvm::formatv(format, values...));
}

llvm::Error TensorMap::verify() const {
  if (getRank() > maxRank)
    return refuse("the rank {0} is not between 1 and 5", getRank());
  if (elementType > FirstPacked + 2 || interleave > 2 || swizzle > 3 ||
      fillsWithNan > 1)
    return refuse("the type, interleave, swizzle or fill is not a known value");
  if (interleave && getRank() < 3)
    return refuse("an interleaved map needs rank 3 or more, not {0}",
                  getRank());
  if (interleave == 2 && getSwizzleBytes() != 32)
    return refuse("32-byte interleave needs the 32-byte swizzle");
  unsigned alignment = interleave == 2 ? 32 : 16;
  if (address % alignment)
    return refuse("the address {0:x} is not a multiple of {1}", address,
                  alignment);
  for (unsigned dim = 0; dim < getRank(); ++dim) {
    if (dim && (strides[dim - 1] % alignment || strides[dim - 1] >> 40))
      return refuse("the stride of dimension {0}, {1} bytes, is not a multiple "
                    "of {2} below 2^40",
                    dim, strides[dim - 1], alignment);
    if (box[dim] < 1 || box[dim] > 256)
      return refuse("the box's extent {0} in dimension {1} is not between 1 "
                    "and 256",
                    box[dim], dim);
    if (elementStrides[dim] < 1 || elementStrides[dim] > 8)
      return refuse("the element stride {0} in dimension {1} is not between 1 "
                    "and 8",
                    elementStrides[dim], dim);
  }
  unsigned rowBytes = box[0] * getElementBytes();
  if (!interleave && rowBytes % 16)
    return refuse("the box's rows of {0} bytes are not a multiple of 16",
                  rowBytes);
  if (!interleave && swizzle && rowBytes > getSwizzleBytes())
    return refuse("the box's rows of {0} bytes are wider than the {1}-byte "
                  "swizzle",
                  rowBytes, getSwizzleBytes());
  if (fillsWithNan && (elementType < F16 || elementType >= FirstPacked))
    return refuse("only a floating-point type can be filled with NaN");
  return llvm::Error::success();
}

namespace {
struct Field {
  llvm::StringLiteral name;
  unsigned offset, size;
  /// Of an array; 0 for a single value.
  unsigned count = 0;
  int bias = 0;
};

struct Replacement {
  Address address;
  unsigned offset, size;
  int bias;
};

struct MapCopy {
  Address to, from;
  Ordering ordering;
};
} // namespace

static constexpr Field fields[] = {
    {"global_address", offsetof(TensorMap, address), 8},
    {"global_stride", offsetof(TensorMap, strides), 8, 4},
    {"global_dim", offsetof(TensorMap, extentsLessOne), 4, 5, -1},
    {"box_dim", offsetof(TensorMap, box), 4, 5},
    {"element_stride", offsetof(TensorMap, elementStrides), 4, 5},
    {"elemtype", offsetof(TensorMap, elementType), 4},
    {"rank", offsetof(TensorMap, rankLessOne), 1},
    {"interleave_layout", offsetof(TensorMap, interleave), 1},
    {"swizzle_mode", offsetof(TensorMap, swizzle), 1},
    {"swizzle_atomicity", offsetof(TensorMap, swizzleAtomicity), 1},
    {"fill_mode", offsetof(TensorMap, fillsWithNan), 1},
};

static void executeReplace(Warp &warp, const Instruction &instruction,
                           LaneMask lanes) {
  const auto &replacement = instruction.get<Replacement>();
  Access access{AccessKind::Write, {}, {}, sizeof(TensorMap), lanes};
  if (!resolve(warp, instruction, replacement.address, access))
    return;
  warp.cluster.notify(&Observer::accessed, warp, instruction, access);
  for (unsigned lane : LanesOf{lanes}) {
    uint64_t value =
        warp.read64(instruction.uses.drop_front(2), lane) + replacement.bias;
    Place place = access.places[lane];
    place.offset += replacement.offset;
    fillBytes(place, 0, replacement.size);
    std::memcpy(place.getData(), &value, replacement.size);
  }
}

static void decodeReplace(Decoder &decoder) {
  decoder.take("tile");
  decoder.take("b1024");
  Space space = decoder.takeSpace();
  Type type = decoder.takeType({Type::B32, Type::B64});
  const Field *field = llvm::find_if(
      fields, [&](const Field &each) { return decoder.take(each.name); });
  if (field == std::end(fields))
    return decoder.notModelled();
  Address address = Address::decode(decoder, 0, space);
  uint64_t index = field->count ? decoder.immediate(decoder.operand(1)) : 0;
  if (field->count && index >= field->count)
    return decoder.malformed("'." + field->name + "' has no element " +
                             llvm::Twine(index));
  decoder.use(field->count ? 2 : 1, type);
  if (type == Type::B32)
    decoder.useConstant(0);
  decoder.endControlUses();
  decoder.emit(executeReplace,
               Replacement{address,
                           unsigned(field->offset + index * field->size),
                           field->size, field->bias});
}

/// The warp copies the map as one, which orders its lanes' earlier edits.
static void executeCopyAndFence(Warp &warp, const Instruction &instruction,
                                LaneMask lanes) {
  const auto &copy = instruction.get<MapCopy>();
  Cluster &cluster = warp.cluster;
  unsigned lane = *LanesOf{lanes};
  Access read{AccessKind::Read, {}, {}, sizeof(TensorMap), laneBit(lane)};
  Access write{AccessKind::Write, {}, {}, sizeof(TensorMap), laneBit(lane)};
  if (!resolve(warp, instruction, copy.from, read) ||
      !resolve(warp, instruction, copy.to, write))
    return;
  cluster.notify(&Observer::met, warp, lanes, true);
  cluster.notify(&Observer::accessed, warp, instruction, read);
  cluster.notify(&Observer::accessed, warp, instruction, write);
  copyBytes({&warp, &instruction, lanes}, write.places[lane], read.places[lane],
            sizeof(TensorMap));
  cluster.notify(&Observer::met, warp, lanes, true);
  cluster.notify(&Observer::fenced, warp, lanes, Fence::TensorMapRelease,
                 copy.ordering);
}

static void decodeTensorMap(Decoder &decoder) {
  decoder.requireTarget(90);
  if (decoder.take("replace"))
    return decodeReplace(decoder);
  for (llvm::StringRef qualifier : {"cp_fenceproxy", "global", "shared::cta",
                                    "tensormap::generic", "sync", "aligned"})
    decoder.take(qualifier);
  Ordering ordering = takeOrdering(decoder, {});
  MapCopy copy{Address::decode(decoder, 0, Space::Global),
               Address::decode(decoder, 1, Space::Shared), ordering};
  if (decoder.immediate(decoder.operand(2)) != sizeof(TensorMap))
    decoder.malformed("the size of a tensor map is 128");
  decoder.endControlUses();
  decoder.next.meeting = Meeting::Aligned;
  decoder.emit(executeCopyAndFence, copy);
}

void emulator::addTensorMapInstructions(InstructionSet &set) {
  set["tensormap"] = decodeTensorMap;
}
