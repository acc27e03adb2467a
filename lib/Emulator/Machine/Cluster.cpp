//===- Cluster.cpp - CTAs that run together -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Cluster.h"
#include "Machine/Addressing.h"
#include "Machine/Report.h"
#include "Machine/TensorMemory.h"
#include "Machine/Watch.h"

#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/xxhash.h"

using namespace truchet::emulator;

uint64_t Cluster::estimateBytes(const Launch &launch) {
  const Program &program = launch.program;
  uint64_t perWarp = (program.getNumSlots() + numStagingSlots) * sizeof(Row) +
                     uint64_t(program.localBytes) * warpSize;
  return perWarp * launch.getWarpsPerCta() * launch.getCtasPerCluster() *
         (launch.options.check ? 2 : 1);
}

static uint32_t mixSeed(uint64_t seed, uint64_t linearId) {
  uint32_t mixed = 0;
  std::seed_seq{seed, seed >> 32, linearId}.generate(&mixed, &mixed + 1);
  return mixed;
}

Cluster::Cluster(Launch &launch, uint64_t ordinal, uint64_t linearId,
                 std::vector<Row> spareStorage)
    : launch(launch), program(launch.program), ordinal(ordinal),
      linearId(linearId), id(launch.getClusterId(linearId)),
      storage(std::move(spareStorage)),
      random(mixSeed(launch.options.seed, linearId)) {

  bool check = launch.options.check;
  unsigned warpsPerCta = launch.getWarpsPerCta();
  size_t rowsPerWarp =
      size_t(program.getNumSlots() + numStagingSlots) * (check ? 2 : 1);
  storage.resize(rowsPerWarp * warpsPerCta * launch.getCtasPerCluster());

  for (unsigned rank = 0; rank < launch.getCtasPerCluster(); ++rank) {
    Cta &cta = ctas.emplace_back(*this, rank, launch.getCtaId(linearId, rank),
                                 launch.getIdInCluster(rank));
    cta.shared.space = Space::Shared;
    cta.shared.base = (rank << rankShift) + reservedSharedBytes;
    cta.shared.cta = &cta;
    uint64_t size = launch.dynamicSharedBytes ? program.dynamicSharedOffset +
                                                    launch.dynamicSharedBytes
                                              : program.staticSharedBytes;
    if (!cta.shared.allocate(size, check))
      llvm::report_bad_alloc_error("no room for shared memory");
    for (const Placement &variable : program.sharedVariables)
      if (variable.name == groupScratchName)
        fillBytes({&cta.shared, variable.offset}, 0, variable.size);
    for (auto [index, barrier] : llvm::enumerate(cta.namedBarriers))
      barrier.id = index;
    cta.warpgroups.resize((warpsPerCta + 3) / 4);
    for (unsigned index = 0; index < warpsPerCta; ++index) {
      Row *registers = &storage[warps.size() * rowsPerWarp];
      cta.warps.push_back(&warps.emplace_back(cta, index, registers));
      cta.liveWarps |= 1u << index;
      schedule.push_back(cta.warps.back());
    }
  }
  for (const auto &makeObserver : launch.observers)
    observers.push_back(makeObserver(*this));
}

Cluster::~Cluster() = default;

void Cluster::runRound() {
  constexpr unsigned quantum = 2048;
  bool isSeeded = launch.options.seed;
  if (isSeeded)
    for (size_t left = schedule.size(); left > 1; --left)
      std::swap(schedule[left - 1], schedule[random() % left]);
  stopped |= Watch::isInterrupted();
  for (Warp *warp : schedule) {
    if (stopped)
      break;
    uint64_t workBefore = work;
    warp->run(isSeeded ? quantum >> random() % 11 : quantum);
    // A round of a large cluster's MMAs can take seconds.
    if (work - workBefore >= quantum)
      stopped |= Watch::isInterrupted();
  }
  llvm::erase_if(schedule, [](Warp *warp) { return !warp->live; });
}

bool Cluster::isRepeating(Sample &sample, uint64_t count, uint64_t first) {
  if (count < sample.count)
    sample = {};
  if (count < std::max(first, 2 * sample.count))
    return false;
  llvm::hash_code hash(0);
  auto add = [&](const void *data, size_t size) {
    hash = llvm::hash_combine(
        hash, llvm::xxh3_64bits({static_cast<const uint8_t *>(data), size}));
  };
  for (const Warp &warp : warps) {
    add(warp.registers, program.getNumSlots() * sizeof(Row));
    add(warp.local.data, warp.local.size);
  }
  for (const Cta &cta : ctas)
    add(cta.shared.data, cta.shared.size);
  return std::exchange(sample, {count, hash}).hash == uint64_t(hash);
}

Cluster::Status Cluster::run() {
  constexpr unsigned maxImpatience = 4096;
  impatience = 0;
  while (!schedule.empty()) {
    uint64_t workBefore = work;
    sawSpin = sawTryWait = false;
    runRound();
    if (stopped)
      return Status::Stopped;
    bool isStill = work == workBefore;
    timesOut = isStill || sawSpin;
    if (isRepeating(whenIdle, idlePolls, 512))
      idlePolls = maxIdlePolls + 1;
    if ((isStill && !sawTryWait) || (idlePolls > maxIdlePolls && !awaitsOthers))
      stop(describeHang(this, 0));
    else if (work > launch.options.limits.instructions ||
             (!idlePolls && !impatience &&
              isRepeating(whenBusy, work, 1 << 22)))
      stop(describeEndlessLoop(*this));
    if (stopped)
      return Status::Stopped;
    if (impatience > maxImpatience)
      return Status::Stalled;
    if (std::exchange(hasClaimed, false))
      return Status::Yielded;
  }
  return Status::Finished;
}

void Cluster::report(Finding finding) {
  if (Monitor *monitor = launch.options.monitor;
      monitor && !stopped && monitor->suppresses(finding))
    return;
  if (launch.options.strict)
    finding.severity = Severity::Error;
  if (finding.kind == FindingKind::Uninitialized)
    uninitializedFound = true;
  else if (finding.kind != FindingKind::Convention)
    errorFound = true;
  std::vector<Finding> one;
  one.push_back(std::move(finding));
  mergeFindings(findings, std::move(one));
}

void Cluster::stop(Finding finding) {
  if (!std::exchange(stopped, true))
    report(std::move(finding));
}

void Cluster::tryCompleteBarrier() {
  bool anyArrived = false;
  for (const Warp &warp : warps) {
    bool hasArrived = warp.clusterArrivals > barrierGeneration;
    if (warp.live && !hasArrived)
      return;
    anyArrived |= hasArrived;
  }
  if (!anyArrived)
    return;
  notify(&Observer::completedCluster);
  ++barrierGeneration;
}

Cta::Cta(Cluster &cluster, unsigned rank, Dim3 id, Dim3 idInCluster)
    : cluster(cluster), rank(rank), id(id), idInCluster(idInCluster) {}

Cta::~Cta() = default;

void Cta::tryComplete(NamedBarrier &barrier) {
  if (!barrier.arrived ||
      (barrier.expected ? barrier.getThreadsArrived() < barrier.expected
                        : (liveWarps & ~barrier.arrived) != 0))
    return;
  cluster.notify(&Observer::completed, *this, barrier);
  for (unsigned index : LanesOf{barrier.waiting}) {
    Warp &warp = *warps[index];
    warp.awaitedBarrier = nullptr;
    warp.barrierTrue = barrier.numTrue;
    warp.barrierFalse = barrier.numFalse;
  }
  barrier = {.id = barrier.id, .generation = barrier.generation + 1};
}
