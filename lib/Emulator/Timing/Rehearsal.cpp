//===- Rehearsal.cpp - Runs some clusters, and leaves no trace ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Rehearsal.h"
#include "Machine/Report.h"
#include "Machine/Watch.h"
#include "Timing/StaleData.h"

#include "llvm/Support/Endian.h"

#include <cstring>
#include <list>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

namespace {
/// Puts back, when it is destroyed, all the bytes that it was shown.
class UndoLog {
public:
  ~UndoLog() {
    for (auto [data, size] : llvm::reverse(ranges)) {
      std::memcpy(data, &bytes[bytes.size() - size], size);
      bytes.resize(bytes.size() - size);
    }
  }
  void save(Place place, size_t size) {
    if (place.region->space != Space::Global || !size)
      return;
    ranges.emplace_back(place.getData(), size);
    llvm::append_range(bytes, llvm::ArrayRef(place.getData(), size));
  }

private:
  std::vector<std::pair<uint8_t *, size_t>> ranges;
  std::vector<uint8_t> bytes;
};

class Saver : public Observer {
public:
  explicit Saver(UndoLog &undo) : undo(undo) {}

  void willWrite(const Instruction &instruction,
                 const Access &access) override {
    if (!instruction.skipsData)
      for (unsigned lane : LanesOf{access.lanes})
        undo.save(access.places[lane], access.size);
  }
  void accessedBulk(Warp &, const Instruction &instruction,
                    const BulkAccess &access) override {
    if (!instruction.skipsData && access.kind != AccessKind::Read)
      for (const Span &span : access.spans)
        undo.save({access.region, span.offset}, span.size);
  }

private:
  UndoLog &undo;
};
} // namespace

/// What the first comparison that depends on a poll compares it with.
static uint32_t findAwaitedValue(const Warp &warp, const Path &poll) {
  llvm::ArrayRef<Instruction> code = warp.cluster.program.code;
  llvm::DenseSet<Slot> derived(llvm::from_range, code[poll.pc].defs);
  auto isDerived = [&](Slot slot) { return derived.contains(slot); };
  for (const Instruction &instruction : llvm::concat<const Instruction>(
           code.drop_front(poll.pc + 1), code.take_front(poll.pc))) {
    if (llvm::none_of(instruction.uses, isDerived))
      continue;
    const Slot *other = llvm::find_if_not(instruction.uses, isDerived);
    if (instruction.statement->name.starts_with("setp") &&
        other != instruction.uses.end())
      return warp.registers[*other][*LanesOf{poll.lanes}];
    derived.insert_range(instruction.defs);
  }
  return 0;
}

//===----------------------------------------------------------------------===//
// An attempt
//===----------------------------------------------------------------------===//

/// One pass over the tasks, with what is known so far.
class Rehearsal::Attempt {
public:
  Attempt(Rehearsal &rehearsal, llvm::ArrayRef<Task> tasks);

  /// Returns whether every cluster ran as it should.
  bool run(llvm::StringRef stage, uint64_t maxEffort);

  std::deque<ClusterLog> logs;
  StaleData staleData;
  /// The finding that stopped a cluster, and whether that cluster was traced.
  std::optional<Finding> fault;
  bool failedInTrace = false;

private:
  struct Run {
    std::unique_ptr<Cluster> cluster;
    ClusterLog &log;
    bool isTraced;
    /// The flags that have been set for it since it last did any work.
    unsigned numGrants = 0;
  };
  enum class Status { Over, Waiting, Failed };

  std::unique_ptr<Launch> makeLaunch(const Slice &slice);
  std::optional<uint64_t> cancelCluster();
  void start(const Task &task);
  Status advance(Run &run);
  /// Runs the started clusters until all are over or wait for others.
  bool advanceAll();
  bool grant(Run &run);

  Rehearsal &rehearsal;
  llvm::ArrayRef<Task> tasks;
  Options options;
  UndoLog undo;
  std::unique_ptr<Launch> outlined, traced;
  std::list<Run> runs;
  Run *current = nullptr;
  std::vector<Row> spareStorage;
  uint64_t effort = 0;
  std::atomic<bool> interrupted = false;
};

Rehearsal::Attempt::Attempt(Rehearsal &rehearsal, llvm::ArrayRef<Task> tasks)
    : rehearsal(rehearsal), tasks(tasks), options(rehearsal.launch.options) {
  options.check = false;
  options.seed = 0;
  outlined = makeLaunch(rehearsal.outlines);
  traced = makeLaunch(rehearsal.traces);
}

std::unique_ptr<Launch> Rehearsal::Attempt::makeLaunch(const Slice &slice) {
  const Launch &real = rehearsal.launch;
  const Region &parameters = real.parameters;
  std::unique_ptr<Launch> launch(
      new Launch{.options = options,
                 .architecture = real.architecture,
                 .program = slice.getProgram(),
                 .memory = real.memory,
                 .labels = real.labels,
                 .parameters = {parameters.space, parameters.base,
                                parameters.size, parameters.data},
                 .grid = real.grid,
                 .block = real.block,
                 .clusterShape = real.clusterShape,
                 .isExplicitCluster = real.isExplicitCluster,
                 .dynamicSharedBytes = real.dynamicSharedBytes,
                 .entryRegisters = real.entryRegisters,
                 .maxResidentClusters = real.maxResidentClusters,
                 .keepsInStep = real.keepsInStep});
  launch->cancelCluster = [this] { return cancelCluster(); };
  return launch;
}

std::optional<uint64_t> Rehearsal::Attempt::cancelCluster() {
  const Launch &launch = rehearsal.launch;
  Outline &outline = current->log.outline;
  uint64_t next = ++outline.claims * rehearsal.numRuns + outline.ordinal;
  if (next >= getVolume(launch.grid) / launch.getCtasPerCluster())
    return std::nullopt;
  return next;
}

void Rehearsal::Attempt::start(const Task &task) {
  bool isTraced = task.request.landmarks;
  const Slice &slice = isTraced ? rehearsal.traces : rehearsal.outlines;
  ClusterLog &log = logs.emplace_back();
  log.outline.ordinal = task.ordinal;
  auto cluster =
      std::make_unique<Cluster>(isTraced ? *traced : *outlined, task.ordinal,
                                task.ordinal, std::move(spareStorage));
  auto &observers = cluster->observers;
  observers.push_back(std::make_unique<Saver>(undo));
  observers.push_back(staleData.watch(*cluster, slice));
  observers.push_back(
      rehearsal.tickets.deal(*cluster, slice, log.outline.claims));
  observers.push_back(makeRecorder(*cluster, slice, task.request, log));
  runs.push_back({std::move(cluster), log, isTraced});
}

Rehearsal::Attempt::Status Rehearsal::Attempt::advance(Run &run) {
  // Clearing this many bytes for a new cluster takes as long as an instruction.
  constexpr uint64_t bytesPerEffort = 256;
  Cluster &cluster = *run.cluster;
  current = &run;
  Cluster::Status status = Cluster::Status::Yielded;
  while (status == Cluster::Status::Yielded ||
         status == Cluster::Status::Stalled) {
    uint64_t eventsBefore = cluster.events;
    status = cluster.run();
    if (cluster.events != eventsBefore)
      run.numGrants = 0;
    else if (status == Cluster::Status::Stalled && cluster.awaitsOthers &&
             staleData.getMissedWriters().empty())
      return Status::Waiting;
  }
  if (!staleData.getMissedWriters().empty() ||
      (status == Cluster::Status::Stopped && !run.log.isCut)) {
    failedInTrace = run.isTraced;
    if (!cluster.findings.empty())
      fault = cluster.findings.back();
    return Status::Failed;
  }
  uint64_t bytes = Cluster::estimateBytes(cluster.launch) +
                   2 * cluster.ctas.size() * cluster.ctas[0].shared.size;
  effort += run.log.effort = cluster.work + bytes / bytesPerEffort;
  spareStorage = std::move(cluster.storage);
  return Status::Over;
}

bool Rehearsal::Attempt::advanceAll() {
  for (bool hasMoved = true; std::exchange(hasMoved, false);)
    for (auto run = runs.end(); run != runs.begin();) {
      uint64_t eventsBefore = (--run)->cluster->events;
      Status status = advance(*run);
      if (status == Status::Failed)
        return false;
      run->cluster->idlePolls = 0;
      hasMoved |= run->cluster->events != eventsBefore;
      if (status == Status::Over)
        run = runs.erase(run);
    }
  return true;
}

/// Sets the flags that the cluster polls. A loop may wait to see some value, to
/// see more than that, or to see a bit turn, so each is tried in turn.
bool Rehearsal::Attempt::grant(Run &run) {
  using namespace llvm::support::endian;
  constexpr unsigned numGuesses = 3, maxGrants = 1024;
  Cluster &cluster = *run.cluster;
  if (run.numGrants == maxGrants) {
    fault = describeHang(&cluster, 0);
    return false;
  }
  for (const Warp &warp : cluster.warps) {
    if (!warp.lastIdle || warp.lastIdleEvents != cluster.events)
      continue;
    Place flag = warp.lastIdle->wait->place;
    if (flag.region->space != Space::Global ||
        flag.offset + sizeof(uint32_t) > flag.region->size)
      continue;
    uint32_t awaited = findAwaitedValue(warp, *warp.lastIdle);
    uint32_t guesses[numGuesses] = {awaited, awaited + 1,
                                    ~read32le(flag.getData())};
    undo.save(flag, sizeof(uint32_t));
    write32le(flag.getData(), guesses[run.numGrants % numGuesses]);
    rehearsal.grantedWait =
        locate(cluster.program, cluster.program.code[warp.lastIdle->pc]);
  }
  ++run.numGrants;
  return true;
}

bool Rehearsal::Attempt::run(llvm::StringRef stage, uint64_t maxEffort) {
  constexpr uint64_t maxWaitingBytes = 512 << 20;
  constexpr size_t minTasks = 2;
  // Only in a whole grid is the cluster that another waits for sure to come.
  size_t maxWaiting = tasks.size() == rehearsal.numRuns
                          ? maxWaitingBytes / Cluster::estimateBytes(*outlined)
                          : 0;
  Watch watch(interrupted);
  for (size_t next = 0;;) {
    bool isLeft =
        next < tasks.size() && (effort < maxEffort || next < minTasks);
    if (isLeft && runs.size() <= maxWaiting) {
      if (const auto &progress = rehearsal.launch.options.profile->progress)
        progress(stage, double(next) / tasks.size());
      start(tasks[next++]);
    } else if (runs.empty()) {
      return true;
    } else if (!grant(runs.front())) {
      return false;
    }
    if (advanceAll())
      continue;
    if (interrupted)
      fault = makeFinding(FindingKind::Limit,
                          {locateEntry(outlined->program), interruptedMessage});
    return false;
  }
}

//===----------------------------------------------------------------------===//
// Learning from attempts
//===----------------------------------------------------------------------===//

Rehearsal::Rehearsal(Launch &launch, const llvm::BitVector &landmarks,
                     uint64_t numRuns)
    : launch(launch), landmarks(landmarks), numRuns(numRuns),
      outlineWriters(launch.program.code.size()), traceWriters(outlineWriters),
      tickets(numRuns) {
  makeSlices();
}

void Rehearsal::makeSlices() {
  outlines = Slice::forOutlines(launch.program, outlineWriters);
  traces = Slice::forTraces(launch.program, traceWriters, landmarks, outlines);
}

/// Unrolled code could show its writers one at a time. So after a few, all that
/// are spelled alike are taken, and then all.
void Rehearsal::addWriters(llvm::ArrayRef<uint32_t> missed, bool isTraced) {
  constexpr unsigned maxExactRemakes = 12, maxRemakes = 20;
  llvm::ArrayRef<Instruction> code = launch.program.code;
  llvm::BitVector added(code.size(), ++numRemakes > maxRemakes);
  for (uint32_t writer : missed)
    for (auto [pc, instruction] : llvm::enumerate(code))
      if (pc == writer ||
          (numRemakes > maxExactRemakes &&
           instruction.statement->name == code[writer].statement->name))
        added.set(pc);
  traceWriters |= added;
  if (!isTraced)
    outlineWriters |= added;
}

llvm::Expected<std::vector<ClusterLog>>
Rehearsal::run(llvm::ArrayRef<Task> tasks, llvm::StringRef stage,
               uint64_t maxEffort) {
  for (;; makeSlices()) {
    grantedWait.reset();
    Attempt attempt(*this, tasks);
    bool succeeded = attempt.run(stage, maxEffort);
    llvm::ArrayRef<uint32_t> missed = attempt.staleData.getMissedWriters();
    if (!missed.empty()) {
      addWriters(missed, attempt.failedInTrace);
      continue;
    }
    if (tickets.takeNews())
      continue;
    if (succeeded)
      return std::vector(std::make_move_iterator(attempt.logs.begin()),
                         std::make_move_iterator(attempt.logs.end()));
    // The fault is the kernel's only if it comes with nothing stood in for.
    if (attempt.fault->kind == FindingKind::Limit ||
        (!tickets.isDealing() && outlineWriters.all()))
      return llvm::make_error<FindingError>(std::move(*attempt.fault));
    if (tickets.isDealing()) {
      tickets.abandon();
      tickets.takeNews();
    } else {
      outlineWriters.set();
      traceWriters.set();
    }
  }
}
