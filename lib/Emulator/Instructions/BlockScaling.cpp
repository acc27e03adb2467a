//===- BlockScaling.cpp - The scales of an MMA ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/BlockScaling.h"
#include "Instructions/Arithmetic/Numbers.h"

using namespace truchet::emulator;

std::optional<BlockScaling> BlockScaling::take(Decoder &decoder) {
  std::optional<unsigned> kind =
      decoder.takeOneOf({"kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  if (!kind)
    return std::nullopt;
  BlockScaling scaling{Kind(*kind), *kind == MXF8F6F4 ? 1u : 2u};
  if (!decoder.take("block_scale"))
    decoder.malformed("'" + decoder.statement.name + "' needs .block_scale");

  bool isTensorCore = decoder.getMnemonic() == "tcgen05";
  llvm::StringRef target = decoder.linker.context.module.target;
  std::optional<unsigned> count;
  if (std::optional<unsigned> power = decoder.takeOneOf(
          {"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"})) {
    count = 1 << *power;
    if (isTensorCore && !target.ends_with("a"))
      decoder.malformed(".scale_vec needs a .target such as sm_100a, but the "
                        "module has " +
                        target + ": write .block16 or .block32");
  } else if (isTensorCore) {
    if (std::optional<unsigned> power =
            decoder.takeOneOf({"block16", "block32"}))
      count = scaling.getDepth() / (16 << *power);
  }
  if (scaling.kind == MXF4NVF4 && count >= 2u)
    scaling.count = *count;
  else if (scaling.kind == MXF4NVF4 || (count && count != scaling.count))
    decoder.malformed(
        "'" + decoder.statement.name + "' needs a scale for each " +
        (scaling.kind == MXF4NVF4 ? "16 or 32" : "32") + " elements");
  return scaling;
}

void BlockScaling::apply(Multiplicand &to, unsigned row, unsigned firstK,
                         Type type, uint32_t scales) const {
  const std::array<float, 256> &table = getFloat8Values(type);
  unsigned blockSize = getDepth() / count;
  for (unsigned block = 0; block < count; ++block)
    to.scale(row, firstK + block * blockSize, blockSize,
             table[uint8_t(scales >> 8 * block)]);
}
