//===- SubByte.h - Elements of four or six bits -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Packed elements are a stream of bits, lowest first. In shared memory, sixteen
// of them may be padded to a chunk, so that they take the room of 8-bit ones.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_SUBBYTE_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_SUBBYTE_H

#include "Ptx/Decoder.h"

namespace truchet::emulator {

constexpr unsigned chunkBytes = 16;
using Chunk = std::array<uint8_t, chunkBytes>;

/// An e2m1 that has a byte to itself lies this far up in it.
constexpr unsigned e2m1Shift = 2;

/// The bytes that sixteen packed elements take, before their padding.
inline unsigned getPackedBytes(unsigned bits) { return chunkBytes * bits / 8; }

/// Puts each of sixteen packed elements in the low bits of a byte.
Chunk unpackChunk(const uint8_t *packed, unsigned bits);
/// The tags of those bytes.
Chunk unpackTags(const uint8_t *packed, unsigned bits);
/// The inverse of `unpackChunk`, with zeros for padding.
Chunk packChunk(const uint8_t *bytes, unsigned bits);

/// Takes `.b8x16` and the source's format, and returns the width of its
/// elements: 8 if there is none.
unsigned takePackedFormat(Decoder &decoder);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_SUBBYTE_H
