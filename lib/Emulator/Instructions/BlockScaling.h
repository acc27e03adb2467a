//===- BlockScaling.h - The scales of an MMA --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_BLOCKSCALING_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_BLOCKSCALING_H

#include "Instructions/Fragments.h"

namespace truchet::emulator {

/// What the qualifiers of a block-scaled `mma` or `tcgen05.mma` say. A row's
/// scales for one instruction are neighbouring bytes of a word.
struct BlockScaling {
  enum Kind : uint8_t { MXF8F6F4, MXF4, MXF4NVF4 };

  /// Takes the kind, `.block_scale` and the vector's size. Empty if the kind is
  /// not one of these.
  static std::optional<BlockScaling> take(Decoder &decoder);

  /// Its operands are e2m1, two to a byte.
  bool isDense() const { return kind != MXF8F6F4; }
  unsigned getDepth() const { return isDense() ? 64 : 32; }
  bool allowsType(Type scale) const {
    return scale == Type::UE8M0 || (scale == Type::UE4M3 && count == 4);
  }
  bool allowsFirstByte(unsigned byte) const {
    return byte < 4 && byte % count == 0;
  }
  /// The chosen bytes of a word of scales, or of its tags.
  uint32_t select(uint32_t word, unsigned firstByte) const {
    return word >> 8 * firstByte & llvm::maskTrailingOnes<uint32_t>(8 * count);
  }
  /// Scales one instruction's part of a row by the chosen bytes.
  void apply(Multiplicand &to, unsigned row, unsigned firstK, Type type,
             uint32_t scales) const;

  Kind kind;
  /// The number of scales that one instruction has for a row.
  unsigned count;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_BLOCKSCALING_H
