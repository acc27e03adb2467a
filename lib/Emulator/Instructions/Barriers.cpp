//===- Barriers.cpp - Warp, CTA and cluster barriers ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A barrier that waits is two instructions here: one arrives, and the next
// blocks until the barrier has completed.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Barriers.h"
#include "Instructions/Instructions.h"
#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

static void decodeWarpBarrier(Decoder &decoder) {
  decoder.take("sync");
  decoder.next.meeting = Meeting::Members;
  decoder.use(0, Type::B32);
  decoder.endControlUses();
  decoder.emit([](Warp &warp, const Instruction &instruction, LaneMask lanes) {
    forEachAlike(warp, instruction.uses, lanes, [&](LaneMask group, unsigned) {
      warp.cluster.notify(&Observer::met, warp, group, true);
    });
  });
}

//===----------------------------------------------------------------------===//
// Named barriers
//===----------------------------------------------------------------------===//

namespace {
enum NamedForm { Sync, Arrive, ClusterWait, Count, AllTrue, AnyTrue };
} // namespace

bool emulator::isClusterWait(const Instruction &arrival) {
  return arrival.mode.variant == ClusterWait;
}

static constexpr llvm::StringLiteral arriveOnceCure =
    "wait for the barrier, or for another that follows it, between two "
    "arrivals";

static Finding describeSecondArrival(FindingKind kind, const Site &site,
                                     const NamedBarrier &barrier) {
  Finding finding = makeFinding(
      kind, site,
      formatv(
          "warp {0} arrives at barrier {1} a second time before it completes",
          site.warp->index, barrier.id),
      arriveOnceCure);
  finding.object = "barrier " + std::to_string(barrier.id);
  addNote(finding, barrier.firstArrival,
          "the first arrival since it last completed");
  return finding;
}

/// FlashAttention has warps arrive and then sync in two ways. Its first
/// warpgroup lets itself through a barrier, with no other warp counted. And
/// its epilogues count whole warpgroups, and twice the warp that issues the
/// store. Either that warp alone waits, or all do.
static bool isProvenPattern(const NamedBarrier &barrier) {
  constexpr uint32_t firstOfEachWarpgroup = 0x11111111, wholeWarpgroup = 0xF;
  bool areWholeWarpgroups =
      (barrier.arrived & firstOfEachWarpgroup) * wholeWarpgroup ==
      barrier.arrived;
  if (barrier.arrivedTwice == barrier.arrived)
    return true;
  return areWholeWarpgroups && llvm::has_single_bit(barrier.arrivedTwice) &&
         (barrier.waiting == barrier.arrivedTwice ||
          barrier.waiting == barrier.arrived);
}

/// Returns whether the use, if it is about to complete, may do so.
static bool checkSecondArrivals(Cluster &cluster, const NamedBarrier &barrier) {
  if (!barrier.arrivedTwice || barrier.getThreadsArrived() < barrier.expected)
    return true;
  if (!isProvenPattern(barrier)) {
    cluster.stop(describeSecondArrival(FindingKind::NamedBarrier,
                                       barrier.secondArrival, barrier));
    return false;
  }
  if (cluster.launch.options.check)
    cluster.report(describeSecondArrival(FindingKind::Convention,
                                         barrier.secondArrival, barrier));
  return true;
}

/// A `count` of 0 is the whole CTA.
static void arrive(Warp &warp, const Instruction &instruction, LaneMask lanes,
                   unsigned id, unsigned count) {
  Cluster &cluster = warp.cluster;
  Site site{&warp, &instruction, lanes};
  unsigned form = instruction.mode.variant;
  auto fail = [&](const llvm::Twine &message, const llvm::Twine &cure,
                  const Site &other = {}) {
    Finding finding =
        makeFinding(FindingKind::NamedBarrier, site, message, cure);
    finding.object = "barrier " + std::to_string(id);
    addNote(finding, other, "the first arrival since it last completed");
    cluster.stop(std::move(finding));
  };
  if (form != ClusterWait &&
      warp.getAlike(instruction.uses.take_front(2), lanes) != lanes)
    return fail("the lanes of a warp name different barriers or counts", "");
  if (id >= warp.cta.namedBarriers.size())
    return fail(formatv("barrier {0} does not exist; a CTA has 0 to 15", id),
                "");
  if (count % warpSize || (!count && form == Arrive))
    return fail(formatv("the count {0} of barrier {1} is not a positive "
                        "multiple of 32",
                        count, id),
                "count whole warps");

  NamedBarrier &barrier = warp.cta.namedBarriers[id];
  unsigned everyone = warp.cta.warps.size() * warpSize;
  if (barrier.arrived && isClusterWait(instruction) !=
                             isClusterWait(*barrier.firstArrival.instruction))
    return fail("barrier 0 is in use as a named barrier and as the cluster "
                "barrier at once",
                barrierZeroCure, barrier.firstArrival);
  bool isSecond = barrier.arrived & 1u << warp.index;
  bool fitsPattern =
      count % (2 * warpSize) == 0 || count % (4 * warpSize) == warpSize;
  if (isSecond && (form != Sync || !count || !barrier.expected || !fitsPattern))
    return cluster.stop(
        describeSecondArrival(FindingKind::NamedBarrier, site, barrier));
  if (!barrier.arrived) {
    barrier.expected = count;
    barrier.firstArrival = site;
  } else if ((count ? count : everyone) !=
             (barrier.expected ? barrier.expected : everyone)) {
    return fail(formatv("barrier {0} is given a count of {1} here, but of {2} "
                        "by a warp that has arrived",
                        id, count ? count : everyone,
                        barrier.expected ? barrier.expected : everyone),
                "use one count, or a barrier for each group of warps",
                barrier.firstArrival);
  }
  cluster.work += 8;
  if (isSecond && !barrier.arrivedTwice)
    barrier.secondArrival = site;
  (isSecond ? barrier.arrivedTwice : barrier.arrived) |= 1u << warp.index;
  if (form != Arrive) {
    barrier.waiting |= 1u << warp.index;
    warp.awaitedBarrier = &barrier;
  }
  if (!checkSecondArrivals(cluster, barrier))
    return;
  if (form >= Count) {
    LaneMask ayes = warp.getTrueLanes(instruction.uses[2]);
    barrier.numTrue += llvm::popcount(lanes & ayes);
    barrier.numFalse += llvm::popcount(lanes & ~ayes);
  }
  cluster.notify(&Observer::arrived, warp, instruction, barrier, count != 0);
  warp.cta.tryComplete(barrier);
}

static void executeArrive(Warp &warp, const Instruction &instruction,
                          LaneMask lanes) {
  unsigned lane = *LanesOf{lanes};
  arrive(warp, instruction, lanes, warp.registers[instruction.uses[0]][lane],
         warp.registers[instruction.uses[1]][lane]);
}

static void executeWait(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  if (warp.awaitedBarrier)
    return warp.block(lanes, {Wait::NamedBarrier, warp.awaitedBarrier->id});
  unsigned form = instruction.mode.variant;
  bool holds = form == AllTrue ? !warp.barrierFalse : warp.barrierTrue != 0;
  if (form >= Count)
    warp.fill(instruction.defs[0], lanes,
              form == Count ? warp.barrierTrue : -uint32_t(holds));
}

static void decodeNamedBarrier(Decoder &decoder, bool isAligned) {
  decoder.take("cta");
  std::optional<unsigned> form = decoder.takeOneOf({"sync", "arrive"});
  Type result = Type::U32;
  if (!form && decoder.take("red")) {
    form = Count + decoder.takeOneOf({"popc", "and", "or"}).value_or(0);
    result = decoder.takeType({form == Count ? Type::U32 : Type::Pred});
  }
  if (!form)
    return decoder.malformed("a barrier needs .sync, .arrive or .red");
  bool reduces = form >= Count;
  unsigned next = reduces;
  decoder.use(next++, Type::U32);
  if (decoder.getNumOperands() > next + reduces)
    decoder.use(next++, Type::U32);
  else
    decoder.useConstant(0);
  if (reduces)
    decoder.use(next, Type::Pred);
  decoder.endControlUses();
  decoder.next.meeting = isAligned ? Meeting::Aligned : Meeting::Warp;
  decoder.next.mode.variant = *form;
  decoder.emit(executeArrive);
  if (form == Arrive)
    return;
  if (reduces)
    decoder.def(0, result);
  decoder.next.mode.variant = *form;
  decoder.emit(executeWait);
}

//===----------------------------------------------------------------------===//
// The cluster barrier
//===----------------------------------------------------------------------===//

static void executeClusterArrive(Warp &warp, const Instruction &instruction,
                                 LaneMask lanes) {
  Cluster &cluster = warp.cluster;
  if (warp.clusterArrivals != warp.clusterWaits)
    return cluster.stop(makeFinding(
        FindingKind::NamedBarrier, {&warp, &instruction, lanes},
        "the warp arrives at the cluster barrier a second time without waiting",
        "put 'barrier.cluster.wait' between two arrivals"));
  ++warp.clusterArrivals;
  cluster.notify(&Observer::arrivedAtCluster, warp,
                 instruction.get<Ordering>());
  cluster.tryCompleteBarrier();
}

static void beginClusterWait(Warp &warp, const Instruction &instruction,
                             LaneMask lanes) {
  ++warp.clusterWaits;
  if (!warp.cluster.launch.isExplicitCluster)
    arrive(warp, instruction, lanes, /*id=*/0, /*count=*/0);
}

static void executeClusterWait(Warp &warp, const Instruction &instruction,
                               LaneMask lanes) {
  if (warp.cluster.barrierGeneration < warp.clusterWaits)
    return warp.block(lanes, {Wait::ClusterBarrier});
  if (warp.awaitedBarrier)
    return warp.block(lanes, {Wait::NamedBarrier, warp.awaitedBarrier->id});
  warp.cluster.notify(&Observer::passedCluster, warp, lanes);
}

static void decodeClusterBarrier(Decoder &decoder, bool isAligned) {
  decoder.requireTarget(90);
  Ordering ordering =
      takeOrdering(decoder, {Semantics::Release, Scope::Cluster});
  decoder.next.meeting = isAligned ? Meeting::Aligned : Meeting::Warp;
  if (decoder.take("arrive"))
    return decoder.emit(executeClusterArrive, ordering);
  if (!decoder.take("wait"))
    return decoder.malformed("'barrier.cluster' needs .arrive or .wait");
  decoder.next.mode.variant = ClusterWait;
  decoder.emit(beginClusterWait);
  decoder.emit(executeClusterWait);
}

static void decodeBarrier(Decoder &decoder) {
  bool isAligned = decoder.take("aligned") || decoder.getMnemonic() == "bar";
  if (decoder.take("warp"))
    decodeWarpBarrier(decoder);
  else if (decoder.take("cluster"))
    decodeClusterBarrier(decoder, isAligned);
  else
    decodeNamedBarrier(decoder, isAligned);
}

//===----------------------------------------------------------------------===//
// The register pool
//===----------------------------------------------------------------------===//

/// The first warp to raise its count takes the registers for all four. Each
/// warp gives back its own.
static void executeSetRegisters(Warp &warp, const Instruction &instruction,
                                LaneMask lanes) {
  // ptxas drops the instruction unless it knows the count at entry.
  if (!warp.cluster.launch.entryRegisters)
    return;
  Site site{&warp, &instruction, lanes};
  unsigned wanted = instruction.get<unsigned>(), held = warp.registerCount;
  bool raises = instruction.mode.variant;
  if (raises ? wanted < held : wanted > held)
    return warp.cluster.stop(
        makeFinding(FindingKind::InvalidOperand, site,
                    formatv("{0} asks for {1} registers, but the warp has {2}",
                            getShortName(instruction), wanted, held),
                    raises ? "use .dec to lower the count"
                           : "use .inc to raise the count"));
  Warpgroup &group = warp.cta.warpgroups[warp.index / 4];
  std::vector<Site> &changes = group.registerChanges;
  if (raises && group.isUneven)
    return warp.cluster.stop(makeFinding(
        FindingKind::Divergence, site,
        "this warp asks for more registers, but the warps of its warpgroup "
        "have given back different numbers",
        "run the same 'setmaxnreg' in all four warps"));
  if (warp.registerChanges == changes.size()) {
    unsigned needed = raises ? (wanted - held) * 4 * warpSize : 0;
    if (needed > warp.cta.freeRegisters)
      return warp.block(lanes, {Wait::Registers, wanted});
    warp.cta.freeRegisters -= needed;
    changes.push_back(site);
  }
  const Site &first = changes[warp.registerChanges++];
  if (first.instruction->get<unsigned>() != wanted) {
    // flash-attn-4 gives each warp of its producer what its role needs.
    bool bothLower = !raises && !first.instruction->mode.variant;
    Finding finding = makeFinding(
        bothLower ? FindingKind::Convention : FindingKind::Divergence, site,
        formatv("this warp asks for {0} registers, but another of its "
                "warpgroup for {1}",
                wanted, first.instruction->get<unsigned>()),
        "run the same 'setmaxnreg' in all four warps");
    addNote(finding, first, "the other warp's 'setmaxnreg'");
    if (!bothLower)
      return warp.cluster.stop(std::move(finding));
    group.isUneven = true;
    if (warp.cluster.launch.options.check)
      warp.cluster.report(std::move(finding));
  }
  if (!raises)
    warp.cta.freeRegisters += (held - wanted) * warpSize;
  warp.registerCount = wanted;
}

static void decodeSetRegisters(Decoder &decoder) {
  decoder.requireTarget(90);
  decoder.next.mode.variant = decoder.takeOneOf({"dec", "inc"}).value_or(0);
  decoder.take("sync");
  decoder.take("aligned");
  decoder.takeType({Type::U32});
  int64_t count = decoder.immediate(decoder.operand(0));
  if (count < 24 || count > 256 || count % 8)
    decoder.malformed("the register count " + llvm::Twine(count) +
                      " is not a multiple of 8 from 24 to 256");
  decoder.next.meeting = Meeting::Aligned;
  decoder.emit(executeSetRegisters, unsigned(count));
}

void emulator::addBarrierInstructions(InstructionSet &set) {
  set["bar"] = set["barrier"] = decodeBarrier;
  set["setmaxnreg"] = decodeSetRegisters;
}
