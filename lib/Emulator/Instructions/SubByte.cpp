//===- SubByte.cpp - Elements of four or six bits -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/SubByte.h"

using namespace truchet;
using namespace truchet::emulator;

Chunk emulator::unpackChunk(const uint8_t *packed, unsigned bits) {
  Chunk bytes;
  for (unsigned index = 0; index < chunkBytes; ++index) {
    unsigned first = index * bits, last = first + bits - 1;
    unsigned pair = packed[first / 8] | packed[last / 8] << 8;
    bytes[index] = pair >> first % 8 & ((1u << bits) - 1);
  }
  return bytes;
}

Chunk emulator::unpackTags(const uint8_t *packed, unsigned bits) {
  Chunk tags;
  for (unsigned index = 0; index < chunkBytes; ++index) {
    unsigned first = index * bits, last = first + bits - 1;
    tags[index] = std::max(packed[first / 8], packed[last / 8]);
  }
  return tags;
}

Chunk emulator::packChunk(const uint8_t *bytes, unsigned bits) {
  Chunk packed = {};
  for (unsigned index = 0; index < chunkBytes; ++index) {
    unsigned first = index * bits, last = first + bits - 1;
    unsigned pair = (bytes[index] & ((1u << bits) - 1)) << first % 8;
    packed[first / 8] |= pair;
    packed[last / 8] |= pair >> 8;
  }
  return packed;
}

unsigned emulator::takePackedFormat(Decoder &decoder) {
  if (!decoder.take("b8x16"))
    return 8;
  if (decoder.take("b4x16_p64"))
    return 4;
  if (!decoder.take("b6x16_p32"))
    decoder.malformed(".b8x16 needs .b4x16_p64 or .b6x16_p32 after it");
  return 6;
}
