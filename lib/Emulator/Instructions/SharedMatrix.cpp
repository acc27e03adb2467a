//===- SharedMatrix.cpp - MMA operands in shared memory -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/SharedMatrix.h"

#include "Machine/Addressing.h"

#include <cstring>

using namespace truchet::emulator;

void SharedMatrix::reportChunk(Warp &warp, const Site &site,
                               uint32_t address) const {
  resolve(warp, *site.instruction, *LanesOf{site.lanes}, Space::SharedCluster,
          shared.base - reservedSharedBytes + address, chunkBytes, 1, false);
}

void SharedMatrix::load(Warp &warp, const Site &site, unsigned firstK,
                        Multiplicand &to) const {
  unsigned size = getBytes(format.type), perChunk = format.perChunk;
  unsigned usedBytes = format.getUsedBytes();
  auto loadChunk = [&](unsigned row, unsigned k, Place place) {
    if (isTransposed) {
      float values[chunkBytes];
      widenChunk(format, place.getData(), values);
      for (unsigned index = 0; index < perChunk; ++index)
        to.values[(row + index) * to.depth + firstK + k] = values[index];
    } else {
      to.setChunk(row, firstK + k * perChunk, format, place.getData());
    }
    Chunk tags = {};
    if (!shared.tags || !std::memcmp(place.getTags(), tags.data(), chunkBytes))
      return;
    std::memcpy(tags.data(), place.getTags(), usedBytes);
    warp.definedness->markOrigin(tags, *site.instruction, *LanesOf{site.lanes},
                                 place);
    for (unsigned index = 0; index < chunkBytes; ++index) {
      uint8_t &tag = to.tags[row + (isTransposed ? index / size : 0)];
      tag = std::max(tag, tags[index]);
    }
  };
  forEachChunk(warp, site, 0, to.tags.size(), loadChunk);
}

void SharedMatrix::notifyRead(Warp &warp, const Site &site,
                              Completion completion, unsigned firstRow,
                              unsigned numRows, bool isCommon) const {
  // Transposed, the rows are rounded up to whole chunks.
  thread_local std::vector<Span> buffer;
  buffer.resize(std::max<size_t>(buffer.size(),
                                 size_t(numRows + chunkBytes) * chunksPerRow));
  Span *end = buffer.data();
  forEachChunk(warp, site, firstRow, numRows,
               [&](unsigned, unsigned, Place place) {
                 *end++ = {place.offset, chunkBytes};
               });
  llvm::ArrayRef<Span> spans(buffer.data(), end);
  warp.cluster.notify(&Observer::accessedBulk, warp, *site.instruction,
                      BulkAccess{AccessKind::Read, completion, site.lanes,
                                 &shared, spans, isCommon});
}
