//===- TensorCopies.cpp - tcgen05.cp --------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/LoadStore.h"
#include "Instructions/TensorCore.h"
#include "Machine/Addressing.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

namespace {
enum class CopyShape { L128x256, L128x128, Pairs0213, Pairs0123, Fourfold };

/// The last uses are the descriptor of the source.
struct Copy {
  unsigned getRows() const {
    return shape <= CopyShape::L128x128   ? 128
           : shape == CopyShape::Fourfold ? 32
                                          : 64;
  }
  unsigned getChunksPerRow() const {
    return shape == CopyShape::L128x256 ? 2 : 1;
  }
  SharedMatrix getSource(Cta &cta, uint64_t descriptor) const {
    return getTensorOperand(cta, descriptor, Type::B8, false,
                            getChunksPerRow());
  }

  unsigned groupSize;
  /// Of an element in shared memory, if each becomes a byte; otherwise 8.
  unsigned packedBits;
  CopyShape shape = CopyShape::L128x256;
  TensorAddress target;
};
} // namespace

static constexpr unsigned wordsPerChunk = chunkBytes / 4;

/// Gives each element of a chunk the byte that an MMA expects it in.
static void decompress(const Site &site, Place from, unsigned bits,
                       Scratch &to) {
  for (auto [byte, code] :
       llvm::zip(to.data, unpackChunk(from.getData(), bits)))
    byte = bits == 4 ? code << e2m1Shift : code;
  if (!from.getTags())
    return;
  Chunk tags = {};
  std::copy_n(from.getTags(), getPackedBytes(bits), tags.begin());
  site.warp->definedness->markOrigin(tags, *site.instruction,
                                     *LanesOf{site.lanes}, from);
  llvm::copy(unpackTags(tags.data(), bits), to.tags);
}

void emulator::performCopy(const TensorOperation &operation) {
  const auto &copy = operation.site.instruction->get<Copy>();
  unsigned rows = copy.getRows();
  bool pairsNeighbours = copy.shape == CopyShape::Pairs0123;
  Scratch unpacked;
  for (unsigned member = 0; member < copy.groupSize; ++member) {
    Cta &cta = getMember(*operation.warp, copy.groupSize, member);
    auto copyChunk = [&](unsigned row, unsigned k, Place from) {
      if (copy.packedBits < 8) {
        decompress(operation.site, from, copy.packedBits, unpacked);
        from = unpacked.getPlace();
      }
      for (unsigned twin = 0; twin < tensorLanes / rows; ++twin)
        for (unsigned word = 0; word < wordsPerChunk; ++word)
          copyBytes(operation.site,
                    TensorMemory::of(cta).getPlace(
                        pairsNeighbours ? row % 32 + row / 32 * 64 + twin * 32
                                        : row + twin * rows,
                        getColumn(operation.target) + wordsPerChunk * k + word),
                    {from.region, from.offset + 4 * word}, 4);
    };
    copy.getSource(cta, operation.a)
        .forEachChunk(*operation.warp, operation.site, 0, rows, copyChunk);
  }
}

static bool issueCopy(TensorOperation &operation, unsigned lane) {
  Warp &warp = *operation.warp;
  const Site &site = operation.site;
  const auto &copy = site.instruction->get<Copy>();
  operation.isCopy = true;
  operation.target = copy.target.get(warp, *site.instruction, lane);
  operation.a = warp.read64(site.instruction->uses.take_back(2), lane);
  if (getLane(operation.target))
    return refuseOperand(site,
                         formatv("the copy starts at lane {0} of tensor memory",
                                 getLane(operation.target)),
                         "start it at lane 0: it fills all 128 lanes");
  if (!checkMatrixDescriptor(site, operation.a))
    return false;
  unsigned chunks = copy.getChunksPerRow();
  warp.cluster.notify(
      &Observer::sizedMma, warp,
      MmaSize{copy.getRows() * chunks * chunkBytes, copy.groupSize});
  if (site.instruction->skipsData)
    return true;
  for (unsigned member = 0; member < copy.groupSize; ++member) {
    Cta &cta = getMember(warp, copy.groupSize, member);
    if (!TensorMemory::of(cta).access(
            warp, site, TensorAccess::Copy, operation.serial,
            {TensorBlock::allBands, getColumn(operation.target),
             chunks * wordsPerChunk}))
      return false;
    copy.getSource(cta, operation.a)
        .notifyRead(warp, site, {Completion::TensorCore, operation.serial}, 0,
                    copy.getRows());
  }
  warp.cluster.work += 32;
  return true;
}

static void executeCopy(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  issueEach(warp, instruction, lanes, instruction.get<Copy>().groupSize,
            issueCopy);
}

void emulator::decodeTensorCopy(Decoder &decoder) {
  Copy copy{takeCtaGroup(decoder), takePackedFormat(decoder)};
  if (decoder.take("128x256b"))
    copy.shape = CopyShape::L128x256;
  else if (decoder.take("128x128b"))
    copy.shape = CopyShape::L128x128;
  else if (decoder.take("32x128b") && decoder.take("warpx4"))
    copy.shape = CopyShape::Fourfold;
  else if (std::optional<unsigned> pairing =
               decoder.takeOneOf({"warpx2::02_13", "warpx2::01_23"});
           pairing && decoder.take("64x128b"))
    copy.shape = *pairing ? CopyShape::Pairs0123 : CopyShape::Pairs0213;
  else
    return decoder.notModelled("its shape");
  copy.target = TensorAddress::decode(decoder, 0);
  decoder.use(1, Type::B64);
  decoder.endControlUses();
  decoder.emit(executeCopy, copy);
}
