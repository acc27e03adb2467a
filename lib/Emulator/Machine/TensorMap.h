//===- TensorMap.h - The 128 opaque bytes -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_TENSORMAP_H
#define TRUCHET_LIB_EMULATOR_MACHINE_TENSORMAP_H

#include "llvm/Support/Error.h"

#include <cstdint>

namespace truchet::emulator {

/// What a CUtensorMap says. Fields have the values that `tensormap.replace`
/// gives them.
struct TensorMap {
  static constexpr unsigned maxRank = 5;
  static constexpr unsigned encodedBytes = 128;
  /// A box of padded elements is this wide, and starts at a multiple of it.
  static constexpr unsigned paddedRowLength = 128;
  enum ElementType : uint32_t {
    U8,
    U16,
    U32,
    S32,
    U64,
    S64,
    F16,
    F32,
    F32Ftz,
    F64,
    BF16,
    TF32,
    TF32Ftz,
    /// Sixteen elements take 8 bytes of shared memory, or are padded to 16.
    U4,
    PaddedU4,
    PaddedU6,
    FirstPacked = U4,
  };

  /// These read and write the hardware's layout.
  static TensorMap decode(const void *bytes);
  void encode(void *bytes) const;

  unsigned getRank() const { return rankLessOne + 1; }
  uint64_t getExtent(unsigned dim) const {
    return uint64_t(extentsLessOne[dim]) + 1;
  }
  /// The room that an element takes in global memory, and in shared memory.
  unsigned getElementBits() const;
  unsigned getSharedBits() const { return isPadded() ? 8 : getElementBits(); }
  bool isPadded() const { return elementType >= PaddedU4; }
  /// Of the box in shared memory.
  unsigned getRowBytes() const { return box[0] * getSharedBits() / 8; }
  /// The width of the swizzle's pattern; 16 without one.
  unsigned getSwizzleBytes() const { return 16 << swizzle; }
  /// Checks what cuda.h requires of a tiled map.
  llvm::Error verify() const;

  uint64_t address;
  /// In bytes, of dimensions 1 and up.
  uint64_t strides[maxRank - 1];
  uint32_t extentsLessOne[maxRank];
  uint32_t box[maxRank];
  uint32_t elementStrides[maxRank];
  uint32_t elementType;
  uint8_t rankLessOne, interleave, swizzle, swizzleAtomicity, fillsWithNan;
  uint8_t promotion;
  bool isIm2col;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_TENSORMAP_H
