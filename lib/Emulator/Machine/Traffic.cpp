//===- Traffic.cpp - What an access costs the memories --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Traffic.h"

using namespace truchet;
using namespace truchet::emulator;

static constexpr unsigned bankBytes = 4, numBanks = wavefrontBytes / bankBytes;

/// A pass through the banks serves one word of each, to any number of lanes. An
/// atomic serves one lane a word.
static unsigned countPasses(const Access &access, LaneMask lanes) {
  llvm::SmallVector<uint64_t, warpSize> words;
  for (unsigned lane : LanesOf{lanes})
    words.push_back(access.places[lane].getAddress() / bankBytes);
  if (access.kind == AccessKind::Read || access.kind == AccessKind::Write) {
    llvm::sort(words);
    words.erase(llvm::unique(words), words.end());
  }
  // Accesses are aligned, so two that share any bank share their first.
  std::array<unsigned, numBanks> load = {};
  for (uint64_t word : words)
    ++load[word % numBanks];
  return *llvm::max_element(load);
}

Wavefronts emulator::countWavefronts(const Access &access, LaneMask lanes) {
  // Wide accesses go half or a quarter of a warp at a time.
  unsigned lanesAtOnce = wavefrontBytes / std::max(access.size, bankBytes);
  Wavefronts wavefronts;
  for (unsigned first = 0; first < warpSize; first += lanesAtOnce)
    if (LaneMask part = lanes & llvm::maskTrailingOnes<LaneMask>(lanesAtOnce)
                                    << first) {
      wavefronts.taken += countPasses(access, part);
      ++wavefronts.ideal;
    }
  return wavefronts;
}

GlobalTraffic emulator::countGlobalTraffic(llvm::MutableArrayRef<Span> spans) {
  llvm::sort(spans,
             [](const Span &a, const Span &b) { return a.offset < b.offset; });
  auto countUnits = [&](unsigned size) {
    uint64_t count = 0, next = 0;
    for (const Span &span : spans) {
      uint64_t end = llvm::divideCeil(span.offset + span.size, size);
      count += end - std::min(end, std::max(next, span.offset / size));
      next = std::max(next, end);
    }
    return count;
  };
  return {countUnits(1), countUnits(sectorBytes), countUnits(cacheLineBytes)};
}
