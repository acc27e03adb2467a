//===- Counts.cpp - Counts a launch's traffic -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/Check.h"
#include "Machine/Report.h"
#include "Machine/TensorMemory.h"
#include "Machine/Traffic.h"

using namespace truchet;
using namespace truchet::emulator;

/// What one SM does in a cycle.
static constexpr double issuesPerCycle = 4, specialFunctionsPerCycle = 16;

static bool isAtomic(AccessKind kind) {
  return kind == AccessKind::Atomic || kind == AccessKind::Reduce;
}

namespace {
class Counter : public Observer {
public:
  Counter(Cluster &cluster, LaunchCounts &totals,
          llvm::ArrayRef<unsigned> roleOfWarp)
      : cluster(cluster), totals(totals), roleOfWarp(roleOfWarp),
        roles(totals.roles.size()) {}

  void executed(Warp &warp, const Instruction &instruction,
                LaneMask lanes) override {
    RoleCounts &role = getRole(warp);
    role.warpInstructions += !instruction.isContinuation;
    role.specialFunctionOps +=
        lanes ? instruction.specialFunctionOps * warpSize : 0;
  }
  void multiplied(Warp &warp, uint64_t flops, unsigned bits) override {
    RoleCounts &role = getRole(warp);
    role.tensorFlops += flops;
    role.tensorCycles +=
        flops * bits / 16.0 / cluster.launch.architecture.tensorFlopsPerCycle;
  }
  void accessed(Warp &, const Instruction &, const Access &) override;
  void accessedBulk(Warp &, const Instruction &, const BulkAccess &) override;
  void allocatedTensor(Cta &cta) override {
    unsigned held = 0;
    for (const TensorMemory::Allocation &each : cta.tensorMemory->allocations)
      held += each.count;
    tensorColumns = std::max(tensorColumns, held);
  }
  void accessedTensor(Warp &warp, const Instruction &,
                      const TensorAccess &access) override {
    if (access.kind == TensorAccess::Load || access.kind == TensorAccess::Store)
      getRole(warp).tensorMemoryBytes +=
          uint64_t(4) * llvm::popcount(access.block.bands) *
          TensorBlock::bandLanes * access.block.numColumns;
  }
  void finished() override;

private:
  RoleCounts &getRole(const Warp &warp) {
    return roles[roleOfWarp[warp.index]];
  }
  void countShared(Warp &warp, LineCounts &line, uint64_t taken,
                   uint64_t ideal) {
    ++line.sharedRequests;
    line.sharedWavefronts += taken;
    line.idealSharedWavefronts += ideal;
    getRole(warp).sharedWavefronts += taken;
  }

  Cluster &cluster;
  LaunchCounts &totals;
  llvm::ArrayRef<unsigned> roleOfWarp;
  std::vector<RoleCounts> roles;
  unsigned tensorColumns = 0;
  llvm::DenseMap<const Instruction *, LineCounts> instructions;
};
} // namespace

/// Counts one request, whose spans have addresses for offsets.
static void countGlobal(LineCounts &line, AccessKind kind,
                        llvm::MutableArrayRef<Span> spans) {
  GlobalTraffic traffic = countGlobalTraffic(spans);
  line.globalRequests += !spans.empty();
  line.globalAtomics += !spans.empty() && isAtomic(kind);
  line.globalBytes += traffic.bytes;
  line.globalSectors += traffic.sectors;
  line.globalCacheLines += traffic.cacheLines;
}

static void noteWidth(LineCounts &line, unsigned narrowest, unsigned widest) {
  if (narrowest && (!line.minAccessBytes || narrowest < line.minAccessBytes))
    line.minAccessBytes = narrowest;
  line.maxAccessBytes = std::max(line.maxAccessBytes, widest);
}

void Counter::accessed(Warp &warp, const Instruction &instruction,
                       const Access &access) {
  if (access.kind == AccessKind::BarrierInit ||
      access.kind == AccessKind::BarrierInval ||
      access.kind == AccessKind::TensorMapRead)
    return;
  LaneMask shared = 0;
  llvm::SmallVector<Span, warpSize> global;
  for (unsigned lane : LanesOf{access.lanes}) {
    Place place = access.places[lane];
    if (place.region->cta)
      shared |= laneBit(lane);
    else if (place.region->space == Space::Global ||
             place.region->space == Space::Const)
      global.push_back({place.getAddress(), access.size});
  }
  if (!shared && global.empty())
    return;
  LineCounts &line = instructions[&instruction];
  noteWidth(line, access.size, access.size);
  countGlobal(line, access.kind, global);
  if (!global.empty())
    line.maxGlobalAccessBytes =
        std::max(line.maxGlobalAccessBytes, access.size);
  if (!shared)
    return;
  line.sharedAtomics += isAtomic(access.kind);
  auto [taken, ideal] = countWavefronts(access, shared);
  countShared(warp, line, taken, ideal);
}

/// A box is contiguous, and every layout that a descriptor can give spreads
/// each eight chunks over all the banks, so neither has conflicts.
void Counter::accessedBulk(Warp &warp, const Instruction &instruction,
                           const BulkAccess &access) {
  if (access.isCommon && warp.index % 4)
    return;
  LineCounts &line = instructions[&instruction];
  if (!access.region->cta) {
    std::vector<Span> spans = access.spans;
    for (Span &span : spans)
      span.offset += access.region->base;
    return countGlobal(line, access.kind, spans);
  }
  line.sharedAtomics += isAtomic(access.kind);
  uint64_t bytes = 0;
  for (const Span &span : access.spans)
    bytes += span.size;
  uint64_t wavefronts = llvm::divideCeil(bytes, wavefrontBytes);
  countShared(warp, line, wavefronts, wavefronts);
}

void Counter::finished() {
  totals.ctas += cluster.ctas.size();
  totals.tensorColumns = std::max(totals.tensorColumns, tensorColumns);
  for (auto [total, role] : llvm::zip(totals.roles, roles)) {
    total.warpInstructions += role.warpInstructions;
    total.tensorFlops += role.tensorFlops;
    total.specialFunctionOps += role.specialFunctionOps;
    total.sharedWavefronts += role.sharedWavefronts;
    total.tensorMemoryBytes += role.tensorMemoryBytes;
    total.tensorCycles += role.tensorCycles;
    total.issueCycles = total.warpInstructions / issuesPerCycle;
    total.specialFunctionCycles =
        total.specialFunctionOps / specialFunctionsPerCycle;
    total.sharedCycles = total.sharedWavefronts;
  }
  for (auto &[instruction, counts] : instructions) {
    Location location = locate(cluster.program, *instruction);
    auto getKey = [](const Location &each) {
      return std::tie(each.file, each.line);
    };
    auto it = llvm::partition_point(totals.lines, [&](const LineCounts &line) {
      return getKey(line.location) < getKey(location);
    });
    if (it == totals.lines.end() || getKey(it->location) != getKey(location))
      it = totals.lines.insert(it, {location});
    if (location.ptxLine < it->location.ptxLine)
      it->location = location;
    for (uint64_t LineCounts::*field :
         {&LineCounts::sharedRequests, &LineCounts::sharedWavefronts,
          &LineCounts::idealSharedWavefronts, &LineCounts::globalRequests,
          &LineCounts::globalBytes, &LineCounts::globalSectors,
          &LineCounts::globalCacheLines, &LineCounts::sharedAtomics,
          &LineCounts::globalAtomics})
      (*it).*field += counts.*field;
    noteWidth(*it, counts.minAccessBytes, counts.maxAccessBytes);
    it->maxGlobalAccessBytes =
        std::max(it->maxGlobalAccessBytes, counts.maxGlobalAccessBytes);
  }
}

void emulator::countTraffic(Launch &launch, LaunchCounts &counts) {
  counts.entry = launch.program.entry->name;
  std::vector<unsigned> roleOfWarp;
  for (unsigned warp = 0; warp < launch.getWarpsPerCta(); ++warp) {
    std::string name = getThreads(launch, {}, warp, 0).role;
    if (name.empty())
      name = launch.labels.roles.empty()
                 ? "warpgroup " + std::to_string(warp / 4)
                 : "(no role)";
    auto it = llvm::find_if(counts.roles, [&](const RoleCounts &role) {
      return role.name == name;
    });
    roleOfWarp.push_back(it - counts.roles.begin());
    if (it == counts.roles.end())
      counts.roles.push_back({name});
  }
  launch.observers.push_back([&counts, roleOfWarp](Cluster &cluster) {
    return std::make_unique<Counter>(cluster, counts, roleOfWarp);
  });
}
