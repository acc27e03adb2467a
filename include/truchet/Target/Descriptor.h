//===- Descriptor.h - The descriptors that MMAs take ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_TARGET_DESCRIPTOR_H
#define TRUCHET_TARGET_DESCRIPTOR_H

#include "truchet/Target/Atoms.h"
#include "truchet/Target/MmaAtoms.h"

namespace truchet {

/// How wgmma or tcgen05.mma finds an operand in shared memory: a shared atom,
/// repeated along MN and along K by two strides (PTX ISA, "Shared Memory Matrix
/// Layout").
///
///                            next atom along MN    next atom along K
///     unswizzled             strideBytes           leadingBytes
///     swizzled, K-major      strideBytes           (never reached)
///     swizzled, MN-major     leadingBytes          strideBytes
///
/// The hardware adds the start address and then swizzles.
struct MatrixDescriptor {
  Major major;
  int64_t leadingBytes, strideBytes;
  int swizzleBytes;

  /// Where the hardware reads element (mn, k): its distance in bytes from the
  /// start address, before swizzling.
  int64_t getByteOffset(int64_t mn, int64_t k, int elementBits) const;

  /// The 64-bit word for a block that starts at `startAddress`, in a buffer
  /// that is aligned to its swizzle's period. The address is the lowest field,
  /// so the word for `a` is the word for 0 plus encodeBytes(a).
  uint64_t encodeWgmma(int64_t startAddress) const;
  uint64_t encodeTcgen05(int64_t startAddress) const;

  /// A field keeps bits 4 to 17 of an address or a stride.
  static constexpr int64_t byteMask = 0x3FFFF;
  static constexpr int byteShift = 4;
  static constexpr uint64_t encodeBytes(int64_t bytes) {
    return (bytes & byteMask) >> byteShift;
  }

  bool operator==(const MatrixDescriptor &) const = default;
};

/// The descriptor that reads `block`: the (MN, K) piece of an operand that one
/// instruction takes, in element offsets before swizzling. Only the function
/// matters, not its nesting. Fails if no descriptor reproduces it.
///
/// Whether the instruction allows the resulting major is for the caller to
/// check, with MmaAtom::allowsMNMajor.
llvm::Expected<MatrixDescriptor>
deriveDescriptor(const Layout &block, int elementBits, int swizzleBytes);

/// The shape and the types of a dense tcgen05.mma (PTX ISA, "Instruction
/// descriptor").
struct InstructionDescriptor {
  const MmaAtom &atom;
  DataType a, b;
  int m, n;
  Major aMajor, bMajor;
  /// How many CTAs share the MMA: 1 or 2.
  int ctaGroup = 1;

  /// The 32-bit word. Fails if there is no such instruction.
  llvm::Expected<uint32_t> encode() const;
  /// What is added to that word to take the scales of both operands from `byte`
  /// of their words on.
  static uint32_t encodeFirstScale(uint32_t byte) {
    return byte << 4 | byte << 29;
  }
};

} // namespace truchet

#endif // TRUCHET_TARGET_DESCRIPTOR_H
