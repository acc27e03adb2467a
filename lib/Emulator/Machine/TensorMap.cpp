//===- TensorMap.cpp - The 128 opaque bytes -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// CuTe DSL writes maps without the driver's encoder, so the layout here is the
// hardware's. NVIDIA does not document it. It follows what the ptxv project
// (meta-pytorch/ptxv, docs/tensormap.md) measured of the encoder's output.
//
//===----------------------------------------------------------------------===//

#include "Machine/TensorMap.h"
#include "Instructions/Instructions.h"
#include "Instructions/LoadStore.h"
#include "Machine/Report.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;

unsigned TensorMap::getElementBits() const {
  static constexpr uint8_t bits[] = {8,  16, 32, 32, 64, 64, 16, 32,
                                     32, 64, 16, 32, 32, 4,  4,  6};
  return bits[elementType];
}

template <typename... Values>
static llvm::Error refuse(const char *format, Values... values) {
  return llvm::createStringError(llvm::formatv(format, values...));
}

static llvm::Error verifyPacked(const TensorMap &map) {
  constexpr unsigned rowLength = TensorMap::paddedRowLength;
  unsigned multiple = map.isPadded() ? rowLength : 2;
  if (map.getExtent(0) % multiple)
    return refuse("the rows of {0} packed elements are not a multiple of {1}",
                  map.getExtent(0), multiple);
  if (!map.isPadded())
    return llvm::Error::success();
  if (map.box[0] != rowLength)
    return refuse("the box's rows have {0} padded elements, not {1}",
                  map.box[0], rowLength);
  if (map.swizzle && map.getSwizzleBytes() != 128)
    return refuse("padded elements take the 128-byte swizzle or none");
  if (map.interleave && map.elementType == TensorMap::PaddedU6)
    return refuse("6-bit elements cannot be interleaved");
  return llvm::Error::success();
}

llvm::Error TensorMap::verify() const {
  if (getRank() > maxRank)
    return refuse("the rank {0} is not between 1 and 5", getRank());
  if (elementType > PaddedU6 || interleave > 2 || swizzle > 3 ||
      fillsWithNan > 1)
    return refuse("the type, interleave, swizzle or fill is not a known value");
  if (interleave && getRank() < 3)
    return refuse("an interleaved map needs rank 3 or more, not {0}",
                  getRank());
  if (interleave == 2 && getSwizzleBytes() != 32)
    return refuse("32-byte interleave needs the 32-byte swizzle");
  unsigned alignment = interleave == 2 || isPadded() ? 32 : 16;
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
  if (elementType >= FirstPacked)
    if (llvm::Error error = verifyPacked(*this))
      return error;
  unsigned rowBytes = llvm::divideCeil(box[0] * getSharedBits(), 8);
  if (!interleave && box[0] * getSharedBits() % 128)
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

//===----------------------------------------------------------------------===//
// The layout
//===----------------------------------------------------------------------===//

namespace {
/// Bits that lie within one 64-bit word of a map.
struct Bits {
  /// An element of the array that starts with these bits.
  Bits operator[](unsigned index) const {
    return {first + index * count, count};
  }
  uint64_t read(const void *map) const {
    return llvm::support::endian::read64le(static_cast<const char *>(map) +
                                           first / 64 * 8) >>
               first % 64 &
           llvm::maskTrailingOnes<uint64_t>(count);
  }
  void write(void *map, uint64_t value) const {
    char *at = static_cast<char *>(map) + first / 64 * 8;
    uint64_t mask = llvm::maskTrailingOnes<uint64_t>(count) << first % 64;
    llvm::support::endian::write64le(
        at, (llvm::support::endian::read64le(at) & ~mask) |
                (value << first % 64 & mask));
  }

  unsigned first, count;
};
} // namespace

namespace bits {
static constexpr Bits address{0, 64};
static constexpr Bits isIm2col{64, 1};
static constexpr Bits rankLessOne{68, 3};
static constexpr Bits elementType{71, 4};
static constexpr Bits interleave{75, 2};
static constexpr Bits swizzle{77, 2};
static constexpr Bits fillsWithNan{79, 1};
static constexpr Bits isTF32{80, 1};
static constexpr Bits promotion{81, 2};
static constexpr Bits swizzleAtomicity{83, 2};
/// The tensor has 128 KiB or more. CUTLASS clears this.
static constexpr Bits isLarge{85, 1};
/// Bits 4-35 and 36-39 of each stride.
static constexpr Bits strideMiddles{96, 32};
static constexpr Bits strideTops{224, 4};
/// The hardware has zeros here. A stride that `tensormap.replace` is given
/// keeps its bits 0-3 in them, so that a copy can report its misalignment.
static constexpr Bits strideBottoms{240, 4};
static constexpr Bits extentsLessOne{256, 32};
static constexpr Bits elementStridesLessOne{416, 3};
static constexpr Bits boxLessOne{440, 8};
/// The encoder derives these two, and libraries leave them out.
static constexpr Bits boxBytes{512, 64};
static constexpr Bits swizzlePeriod{576, 64};
} // namespace bits

/// A tf32 is an f32 with a flag, so the packed types come that much earlier.
static constexpr unsigned numTF32Types =
    TensorMap::FirstPacked - TensorMap::TF32;

static unsigned readElementType(const void *map) {
  unsigned code = bits::elementType.read(map);
  if (code >= TensorMap::TF32)
    return code + numTF32Types;
  if (bits::isTF32.read(map) &&
      (code == TensorMap::F32 || code == TensorMap::F32Ftz))
    return code - TensorMap::F32 + TensorMap::TF32;
  return code;
}

static void writeElementType(void *map, unsigned type) {
  bool isTF32 = type == TensorMap::TF32 || type == TensorMap::TF32Ftz;
  if (isTF32)
    type = type - TensorMap::TF32 + TensorMap::F32;
  else if (type >= TensorMap::FirstPacked)
    type -= numTF32Types;
  bits::elementType.write(map, type);
  bits::isTF32.write(map, isTF32);
}

static uint64_t readStride(const void *map, unsigned index) {
  return bits::strideBottoms[index].read(map) |
         bits::strideMiddles[index].read(map) << 4 |
         bits::strideTops[index].read(map) << 36;
}

static void writeStride(void *map, unsigned index, uint64_t stride) {
  // One that is too large must not wrap round to a valid one.
  stride = std::min(stride, llvm::maxUIntN(40));
  bits::strideBottoms[index].write(map, stride);
  bits::strideMiddles[index].write(map, stride >> 4);
  bits::strideTops[index].write(map, stride >> 36);
}

TensorMap TensorMap::decode(const void *bytes) {
  TensorMap map = {};
  map.address = bits::address.read(bytes);
  map.isIm2col = bits::isIm2col.read(bytes);
  map.rankLessOne = bits::rankLessOne.read(bytes);
  map.elementType = readElementType(bytes);
  map.interleave = bits::interleave.read(bytes);
  map.swizzle = bits::swizzle.read(bytes);
  map.fillsWithNan = bits::fillsWithNan.read(bytes);
  map.promotion = bits::promotion.read(bytes);
  map.swizzleAtomicity = bits::swizzleAtomicity.read(bytes);
  for (unsigned dim = 0; dim < maxRank; ++dim) {
    map.extentsLessOne[dim] = bits::extentsLessOne[dim].read(bytes);
    map.elementStrides[dim] = bits::elementStridesLessOne[dim].read(bytes) + 1;
    map.box[dim] = bits::boxLessOne[dim].read(bytes) + 1;
    if (dim)
      map.strides[dim - 1] = readStride(bytes, dim - 1);
  }
  return map;
}

void TensorMap::encode(void *bytes) const {
  constexpr uint64_t largeBytes = 128 << 10;
  std::memset(bytes, 0, encodedBytes);
  bits::address.write(bytes, address);
  bits::isIm2col.write(bytes, isIm2col);
  bits::rankLessOne.write(bytes, rankLessOne);
  writeElementType(bytes, elementType);
  bits::interleave.write(bytes, interleave);
  bits::swizzle.write(bytes, swizzle);
  bits::fillsWithNan.write(bytes, fillsWithNan);
  bits::promotion.write(bytes, promotion);
  bits::swizzleAtomicity.write(bytes, swizzleAtomicity);
  uint64_t unit =
      interleave ? 8 << interleave : llvm::divideCeil(getElementBits(), 8);
  uint64_t tensorBytes = unit, boxBytes = elementType < FirstPacked ? unit : 0;
  for (unsigned dim = 0; dim < getRank(); ++dim) {
    bits::extentsLessOne[dim].write(bytes, extentsLessOne[dim]);
    bits::elementStridesLessOne[dim].write(bytes, elementStrides[dim] - 1);
    bits::boxLessOne[dim].write(bytes, box[dim] - 1);
    if (dim)
      writeStride(bytes, dim - 1, strides[dim - 1]);
    tensorBytes *= getExtent(dim);
    boxBytes *= box[dim] / elementStrides[dim];
  }
  bits::isLarge.write(bytes, tensorBytes >= largeBytes);
  bits::boxBytes.write(bytes, boxBytes);
  bits::swizzlePeriod.write(bytes, getSwizzleBytes() * (swizzle ? 8 : 1));
}

//===----------------------------------------------------------------------===//
// Edits on the device
//===----------------------------------------------------------------------===//

namespace {
struct Field {
  llvm::StringLiteral name;
  /// Of an array; 0 for a single value.
  unsigned count;
  /// The values that the map has room for.
  uint64_t min, max;
  void (*write)(void *map, unsigned index, uint64_t value);
};

struct Replacement {
  Address address;
  const Field *field;
  unsigned index;
};

struct MapCopy {
  Address to, from;
  Ordering ordering;
};
} // namespace

template <const Bits &Where, unsigned Bias = 0>
static void writeBits(void *map, unsigned index, uint64_t value) {
  Where[index].write(map, value - Bias);
}

static constexpr Field fields[] = {
    {"global_address", 0, 0, UINT64_MAX, writeBits<bits::address>},
    {"global_stride", 4, 0, UINT64_MAX, writeStride},
    {"global_dim", 5, 0, UINT32_MAX, writeBits<bits::extentsLessOne, 1>},
    {"box_dim", 5, 1, 256, writeBits<bits::boxLessOne, 1>},
    {"element_stride", 5, 1, 8, writeBits<bits::elementStridesLessOne, 1>},
    {"elemtype", 0, 0, 15,
     [](void *map, unsigned, uint64_t type) { writeElementType(map, type); }},
    {"rank", 0, 0, 4, writeBits<bits::rankLessOne>},
    {"interleave_layout", 0, 0, 2, writeBits<bits::interleave>},
    {"swizzle_mode", 0, 0, 3, writeBits<bits::swizzle>},
    {"swizzle_atomicity", 0, 0, 3, writeBits<bits::swizzleAtomicity>},
    {"fill_mode", 0, 0, 1, writeBits<bits::fillsWithNan>},
};

static void executeReplace(Warp &warp, const Instruction &instruction,
                           LaneMask lanes) {
  const auto &[address, field, index] = instruction.get<Replacement>();
  Access access{AccessKind::Write, {}, {}, TensorMap::encodedBytes, lanes};
  if (!resolve(warp, instruction, address, access))
    return;
  warp.cluster.notify(&Observer::accessed, warp, instruction, access);
  for (unsigned lane : LanesOf{lanes}) {
    uint64_t value = warp.read64(instruction.uses.drop_front(2), lane);
    if (value < field->min || value > field->max)
      return warp.cluster.stop(makeFinding(
          FindingKind::InvalidOperand, {&warp, &instruction, laneBit(lane)},
          llvm::formatv(
              "the tensor map's .{0} of {1} is not between {2} and {3}",
              field->name, value, field->min, field->max)));
    field->write(access.places[lane].getData(), index, value);
  }
}

static void decodeReplace(Decoder &decoder) {
  constexpr uint64_t swizzleOf96Bytes = 4;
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
  const Operand &value = decoder.operand(field->count ? 2 : 1);
  if (field->name == "swizzle_mode" && value.value == swizzleOf96Bytes)
    return decoder.notModelled("the swizzle of 96 bytes");
  decoder.use(value, type);
  if (type == Type::B32)
    decoder.useConstant(0);
  decoder.endControlUses();
  decoder.emit(executeReplace, Replacement{address, field, unsigned(index)});
}

/// The warp copies the map as one, which orders its lanes' earlier edits.
static void executeCopyAndFence(Warp &warp, const Instruction &instruction,
                                LaneMask lanes) {
  const auto &copy = instruction.get<MapCopy>();
  Cluster &cluster = warp.cluster;
  unsigned lane = *LanesOf{lanes};
  Access read{AccessKind::Read, {}, {}, TensorMap::encodedBytes, laneBit(lane)};
  Access write{
      AccessKind::Write, {}, {}, TensorMap::encodedBytes, laneBit(lane)};
  if (!resolve(warp, instruction, copy.from, read) ||
      !resolve(warp, instruction, copy.to, write))
    return;
  cluster.notify(&Observer::met, warp, lanes, true);
  cluster.notify(&Observer::accessed, warp, instruction, read);
  cluster.notify(&Observer::accessed, warp, instruction, write);
  copyBytes({&warp, &instruction, lanes}, write.places[lane], read.places[lane],
            TensorMap::encodedBytes);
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
  if (decoder.immediate(decoder.operand(2)) != TensorMap::encodedBytes)
    decoder.malformed("the size of a tensor map is 128");
  decoder.endControlUses();
  decoder.next.meeting = Meeting::Aligned;
  decoder.emit(executeCopyAndFence, copy);
}

void emulator::addTensorMapInstructions(InstructionSet &set) {
  set["tensormap"] = decodeTensorMap;
}
