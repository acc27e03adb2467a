//===- TensorAccesses.cpp - The order of tensor memory's accesses ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Every access to tensor memory is asynchronous. Two that conflict race unless
// the earlier is known to be complete, or the two form a pipeline. If they are
// in order but lack a `tcgen05.fence` or a wide enough scope, that is only a
// warning, since proven kernels do without.
//
//===----------------------------------------------------------------------===//

#include "Check/Checker.h"
#include "Machine/Report.h"
#include "Machine/TensorMemory.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;
using llvm::StringRef;

namespace {
struct Verdict {
  FindingKind kind;
  /// Is given the later access in words, and the name of the earlier.
  const char *format;
  StringRef cure;
};
} // namespace

static Completion::Kind getCompletion(TensorAccess::Kind kind) {
  switch (kind) {
  case TensorAccess::Load:
    return Completion::TensorLoads;
  case TensorAccess::Store:
    return Completion::TensorStores;
  case TensorAccess::Free:
    return Completion::Immediate;
  default:
    return Completion::TensorCore;
  }
}

static Verdict describeRace(const Record &earlier, const TensorAccess &later) {
  if (later.kind == TensorAccess::Free)
    return {FindingKind::Lifetime,
            "early deallocation: {0}, which {1} may still be using",
            "wait for every MMA, load and store, then put a barrier before "
            "'tcgen05.dealloc': one of the cluster for a pair"};
  AgentKind kind = getKind(earlier.epoch.agent);
  return {
      FindingKind::Race, "data race: {0}, unordered with {1}",
      kind == AgentKind::TensorLoads
          ? "run 'tcgen05.wait::ld' after the load, and before the store, "
            "barrier or arrival that follows it"
      : kind == AgentKind::TensorStores
          ? "run 'tcgen05.wait::st' after the store, and before the access, "
            "barrier or arrival that follows it"
          : "have the one thread that issues it run 'tcgen05.commit', and "
            "wait for that phase of the mbarrier first"};
}

/// `fenced` is what the warp knew at its latest `fence::after_thread_sync`, and
/// `scaled` is the serial number of its latest block-scaled MMA.
static std::optional<Verdict> judge(const Record &earlier, const Record &later,
                                    const TensorAccess &access,
                                    const Knowledge &knowledge,
                                    const Clock &fenced, uint32_t scaled) {
  const Epoch &epoch = earlier.epoch;
  auto isKnown = [&](Views views) {
    return knowledge.getKnownToAny(access.lanes, epoch, views) != 0;
  };
  auto wasKnownAtFence = [&](Views views) {
    return fenced.getCovered(epoch.agent, epoch.time, views) & epoch.lanes;
  };
  AgentKind kind = getKind(epoch.agent);
  // The machine itself refuses an access after a deallocation.
  if (kind == AgentKind::Warp)
    return std::nullopt;
  bool isByCore = kind == AgentKind::TensorCore;
  bool isOwn = earlier.warp == later.warp && epoch.lanes == access.lanes;
  // Every block-scaled GEMM copies the next scales over the last with no wait.
  if (access.kind == TensorAccess::Copy && isOwn && earlier.mayBeOfScales &&
      epoch.time <= scaled)
    return std::nullopt;
  bool isMma = access.kind == TensorAccess::Multiply ||
               access.kind == TensorAccess::Scale ||
               access.kind == TensorAccess::Accumulate;
  if (isByCore && isMma &&
      (isOwn || (earlier.writes() && wasKnownAtFence(view::TensorIssued))))
    return std::nullopt;
  if (!isKnown(view::Order) && kind == AgentKind::TensorLoads &&
      isKnown(view::LoadUsed))
    return Verdict{FindingKind::Convention,
                   "{0}, which {1} has read with no 'tcgen05.wait::ld', though "
                   "its registers have been used",
                   "run 'tcgen05.wait::ld' after the load: the ISA lets no use "
                   "of its registers stand for that"};
  if (!isKnown(view::Order))
    return describeRace(earlier, access);
  if (access.kind == TensorAccess::Free ||
      (!isByCore && earlier.warp == later.warp))
    return std::nullopt;
  if (!isKnown(view::TensorInScope))
    return Verdict{FindingKind::Convention,
                   "{0}, which an arrival of only .cta scope hands over from "
                   "{1} in another CTA",
                   "give the remote arrival .cluster scope; it may be relaxed"};
  if (!isKnown(view::TensorFenced))
    return Verdict{FindingKind::Convention,
                   "{0}, which is handed over from {1} with no "
                   "'tcgen05.fence::before_thread_sync'",
                   "run 'tcgen05.fence::before_thread_sync' between the "
                   "'tcgen05.wait' and the barrier or arrival"};
  if (!wasKnownAtFence(view::TensorFenced))
    return Verdict{FindingKind::Convention,
                   "{0}, which is taken over from {1} with no "
                   "'tcgen05.fence::after_thread_sync'",
                   "run 'tcgen05.fence::after_thread_sync' between the barrier "
                   "or wait and this access"};
  return std::nullopt;
}

void Checker::allocatedTensor(Cta &cta) {
  const TensorMemory::Allocation &latest = cta.tensorMemory->latest;
  ctas[cta.rank].allocations[latest.first] = {
      getKnowledge(*latest.site.warp).getEpoch(allLanes), latest.site};
}

/// The ISA has no such rule, but a B300 is reported to fail without it.
void Checker::checkPeerHasAllocated(const Site &site,
                                    const TensorAccess &access) {
  const auto &allocations = ctas[access.owner->rank].allocations;
  auto it = allocations.find(access.block.firstColumn);
  StringRef cure = "put a cluster barrier between 'tcgen05.alloc' and "
                   "'tcgen05.dealloc'";
  if (it == allocations.end() || cluster.hasError() ||
      getKnowledge(*site.warp)
          .getKnownToAny(site.lanes, it->second.epoch, view::Order) ||
      !warned.insert(cure).second)
    return;
  Finding finding = makeFinding(
      FindingKind::Convention, site,
      formatv("'tcgen05.dealloc' frees the pair's columns, but nothing orders "
              "it after their allocation in rank {0}",
              access.owner->rank),
      cure);
  finding.object = "tensor memory";
  addNote(finding, it->second.site, "the peer allocates them here");
  cluster.report(std::move(finding));
}

void Checker::accessedTensor(Warp &warp, const Instruction &instruction,
                             const TensorAccess &access) {
  // A store may itself be the first use of what it overwrites.
  useLoadedRegisters(warp, instruction);
  if (access.kind == TensorAccess::Load)
    tensorStates[warp.clusterIndex].loaded.noteLoad(instruction, access.serial);
  bool reads = access.kind == TensorAccess::Load ||
               access.kind == TensorAccess::Multiply ||
               access.kind == TensorAccess::Scale;
  TensorState &state = tensorStates[warp.clusterIndex];
  Record record{.epoch = getEpoch(warp, access.lanes,
                                  {getCompletion(access.kind), access.serial}),
                .pc = cluster.program.getPc(instruction),
                .warp = uint16_t(warp.clusterIndex),
                .kind = reads ? AccessKind::Read : AccessKind::Write,
                .mayBeOfScales = access.kind == TensorAccess::Copy ||
                                 access.kind == TensorAccess::Scale};
  const TensorBlock &block = access.block;

  auto report = [&](const Verdict &verdict, const Record &earlier,
                    uint64_t cell) {
    if (verdict.kind == FindingKind::Convention
            ? !warned.insert(verdict.cure).second
            : cluster.hasError())
      return;
    std::string what = formatv("{0} {1} column {2} of tensor memory",
                               getShortName(instruction),
                               access.kind == TensorAccess::Free ? "frees"
                               : reads                           ? "reads"
                                                                 : "writes",
                               cell % tensorColumns);
    if (access.owner != &warp.cta)
      what += " in rank " + std::to_string(access.owner->rank);
    const Instruction &other = cluster.program.code[earlier.pc];
    Finding finding = makeFinding(
        verdict.kind, {&warp, &instruction, access.lanes},
        formatv(verdict.format, what, getShortName(other)), verdict.cure);
    finding.object = "tensor memory";
    addNote(finding,
            {&cluster.warps[earlier.warp], &other, earlier.epoch.lanes},
            getShortName(other) + (earlier.writes() ? " writes" : " reads") +
                " it here");
    cluster.report(std::move(finding));
  };
  auto check = [&](llvm::ArrayRef<Record> records, const Record &later,
                   uint64_t offset) {
    for (const Record &earlier : records)
      if (uint16_t both = earlier.bytes & later.bytes)
        if (std::optional<Verdict> verdict =
                judge(earlier, later, access, getKnowledge(warp), state.fenced,
                      state.scaled))
          report(*verdict, earlier, offset + llvm::countr_zero(both));
  };

  llvm::SmallVector<Span, 8> spans;
  for (unsigned band : LanesOf{block.bands})
    spans.push_back(
        {uint64_t(band) * tensorColumns + block.firstColumn, block.numColumns});
  History::Writer(ctas[access.owner->rank].tensorHistory, 1, check)
      .addSpans(spans, record);
  if (getCompletion(access.kind) == Completion::TensorCore)
    state.issued = access.serial;
  if (access.kind == TensorAccess::Scale)
    state.scaled = access.serial;
  if (access.kind == TensorAccess::Free && access.owner != &warp.cta)
    checkPeerHasAllocated({&warp, &instruction, access.lanes}, access);
}

/// A load or store is one operation of its warp, so each lane learns of all.
static void learnTogether(Knowledge &knowledge, LaneMask lanes,
                          const Epoch &epoch, Views views) {
  auto clock = std::make_shared<Clock>();
  clock->add({epoch.agent, epoch.time, epoch.lanes, views});
  knowledge.acquire(lanes, clock);
}

void Checker::useLoadedRegisters(Warp &warp, const Instruction &instruction) {
  LoadedRegisters &loaded = tensorStates[warp.clusterIndex].loaded;
  if (!loaded.hasUnused())
    return;
  uint32_t before = loaded.getUsedSerial();
  loaded.noteReads(instruction, global->usedSlots);
  if (uint32_t serial = loaded.getUsedSerial(); serial != before)
    learnTogether(getKnowledge(warp), allLanes,
                  getEpoch(warp, allLanes, {Completion::TensorLoads, serial}),
                  view::LoadUsed);
}

void Checker::executed(Warp &warp, const Instruction &instruction,
                       LaneMask lanes) {
  LoadedRegisters &loaded = tensorStates[warp.clusterIndex].loaded;
  if (!loaded.hasUnused() || !lanes)
    return;
  if (!loaded.isLatest(instruction))
    useLoadedRegisters(warp, instruction);
  loaded.noteWrites(instruction);
}

void Checker::awaitedTensor(Warp &warp, Completion completion) {
  TensorState &state = tensorStates[warp.clusterIndex];
  if (completion.kind == Completion::TensorLoads)
    state.loaded.noteWait();
  (completion.kind == Completion::TensorLoads ? state.loads : state.stores) =
      completion.serial;
  learnTogether(getKnowledge(warp), allLanes,
                getEpoch(warp, allLanes, completion),
                view::Order | view::TensorInScope);
}

void Checker::fencedTensor(Warp &warp, LaneMask lanes, Fence fence) {
  TensorState &state = tensorStates[warp.clusterIndex];
  Knowledge &knowledge = getKnowledge(warp);
  if (fence == Fence::TensorAfter)
    return knowledge.release(lanes, state.fenced,
                             view::TensorFenced | view::TensorIssued);
  for (Completion done : {Completion{Completion::TensorLoads, state.loads},
                          Completion{Completion::TensorStores, state.stores}})
    if (done.serial)
      learnTogether(knowledge, lanes, getEpoch(warp, allLanes, done),
                    view::TensorFenced);
  if (state.issued)
    knowledge.learn({getAgent(AgentKind::TensorCore, warp.clusterIndex),
                     state.issued, lanes, view::TensorIssued});
}
