//===- TensorCore.cpp - The queue of tcgen05's operations -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// MMAs and copies run, in the order of their issue, when a phase that a later
// commit arrives in is seen to complete.
//
//===----------------------------------------------------------------------===//

#include "Instructions/TensorCore.h"
#include "Instructions/Instructions.h"
#include "Instructions/Mbarrier.h"
#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

SharedMatrix emulator::getTensorOperand(Cta &cta, uint64_t descriptor,
                                        ElementFormat format, bool isTransposed,
                                        unsigned chunksPerRow) {
  unsigned mode = descriptor >> 62;
  return {cta.shared, descriptor,   mode ? 256u >> mode : chunkBytes,
          format,     isTransposed, chunksPerRow};
}

bool emulator::refuseOperand(const Site &site, const llvm::Twine &message,
                             const llvm::Twine &cure) {
  site.warp->cluster.stop(
      makeFinding(FindingKind::InvalidOperand, site, message, cure));
  return false;
}

bool emulator::refuseAsNotModelled(const Site &site,
                                   const llvm::Twine &feature) {
  site.warp->cluster.stop(makeFinding(FindingKind::NotModelled, site,
                                      "the emulator does not model " +
                                          getShortName(*site.instruction) +
                                          " with " + feature));
  return false;
}

bool emulator::checkMatrixDescriptor(const Site &site, uint64_t descriptor) {
  unsigned mode = descriptor >> 61;
  if ((descriptor >> 46 & 7) != 1 || descriptor >> 53 & 0xFF ||
      (mode % 2 && mode != 1))
    return refuseOperand(
        site,
        formatv("{0:x} is not a matrix descriptor of tcgen05", descriptor),
        "set bits 46-48 to 1, bits 53-60 to 0, and bits 61-63 to 0, "
        "1, 2, 4 or 6");
  if (mode == 1)
    return refuseAsNotModelled(site, "a swizzle of wide atoms");
  return !(descriptor >> 52 & 1) ||
         refuseAsNotModelled(site, "an absolute leading address");
}

void emulator::issueEach(
    Warp &warp, const Instruction &instruction, LaneMask lanes,
    unsigned groupSize,
    llvm::function_ref<bool(TensorOperation &, unsigned)> issue) {
  if (!checkCtaGroup(warp, {&warp, &instruction, lanes}, groupSize))
    return;
  TensorMemory &queue = TensorMemory::of(getMember(warp, groupSize, 0));
  for (unsigned lane : LanesOf{lanes}) {
    TensorOperation operation{
        &warp, {&warp, &instruction, laneBit(lane)}, ++queue.operationsIssued};
    if (!issue(operation, lane))
      return;
    if (!instruction.skipsData)
      queue.operations.push_back(operation);
    checkBacklog(operation.site, queue.operations.size());
  }
}

//===----------------------------------------------------------------------===//
// Committing
//===----------------------------------------------------------------------===//

namespace {
/// The last use is the mask, if there is one.
struct Commit {
  unsigned groupSize;
  bool isMulticast;
  Address barrier;
};
} // namespace

static void performUpTo(TensorMemory &memory, uint32_t serial) {
  std::deque<TensorOperation> &operations = memory.operations;
  while (!operations.empty() && operations.front().serial <= serial) {
    unsigned length = 1;
    if (operations.front().isCopy)
      performCopy(operations.front());
    else
      length = performMmas(operations);
    operations.erase(operations.begin(), operations.begin() + length);
  }
}

static void executeCommit(Warp &warp, const Instruction &instruction,
                          LaneMask lanes) {
  const auto &commit = instruction.get<Commit>();
  if (!checkCtaGroup(warp, {&warp, &instruction, lanes}, commit.groupSize))
    return;
  TensorMemory &queue = TensorMemory::of(getMember(warp, commit.groupSize, 0));
  for (unsigned lane : LanesOf{lanes}) {
    Site site{&warp, &instruction, laneBit(lane)};
    Place place =
        resolveShared(warp, instruction, lane, commit.barrier, 8, 8, true);
    if (!place.region)
      return;
    uint32_t serial = ++queue.operationsIssued;
    uint16_t ranks = commit.isMulticast
                         ? warp.registers[instruction.uses.back()][lane]
                         : 1 << place.region->cta->rank;
    if (!checkMulticast(site, ranks))
      return;
    for (unsigned rank : LanesOf{ranks}) {
      Mbarrier *barrier =
          findMbarrier(site, {&warp.cluster.ctas[rank].shared, place.offset});
      if (!barrier ||
          !arriveAfter(warp, site, *barrier,
                       {.kind = Signal::Commit, .serial = serial},
                       [&queue, serial] { performUpTo(queue, serial); }))
        return;
    }
  }
}

void emulator::decodeTensorCommit(Decoder &decoder) {
  Commit commit{takeCtaGroup(decoder), decoder.take("multicast::cluster")};
  decoder.take("mbarrier::arrive::one");
  decoder.take("shared::cluster");
  decoder.takeType({Type::B64});
  // Triton passes a shared address as a generic one, so only the low half of
  // either can count.
  commit.barrier = Address::decode(decoder, 0, Space::SharedCluster);
  if (commit.isMulticast)
    decoder.use(1, Type::B16);
  decoder.endControlUses();
  decoder.emit(executeCommit, commit);
}
