//===- Join.cpp - Turns what the PTX did into what the SASS does ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Join.h"
#include "Machine/Report.h"
#include "truchet/Emulator/Awaited.h"

#include "llvm/ADT/SmallSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

template <typename T>
static uint32_t intern(std::vector<T> &list, const T &value) {
  size_t index = llvm::find(list, value) - list.begin();
  if (index == list.size())
    list.push_back(value);
  return index;
}

//===----------------------------------------------------------------------===//
// Roles and lines
//===----------------------------------------------------------------------===//

/// How often a warp passed each landmark.
using Habits = llvm::DenseMap<uint32_t, uint64_t>;

/// Whether most of what the less busy warp does is what the other does too, and
/// is at least half of that.
static bool areAlike(const Habits &a, const Habits &b) {
  uint64_t common = 0, sumA = 0, sumB = 0;
  for (auto [pc, count] : a) {
    common += std::min(count, b.lookup(pc));
    sumA += count;
  }
  for (auto [pc, count] : b)
    sumB += count;
  return 4 * common >= 3 * std::min(sumA, sumB) &&
         2 * common >= std::max(sumA, sumB);
}

/// The name of each warp's role in a CTA.
static std::vector<std::string> nameRoles(const Launch &launch,
                                          const Sample &sample) {
  unsigned numWarps = launch.getWarpsPerCta();
  std::vector<Habits> habits(numWarps);
  for (const Sample::Traced &traced : sample.traced)
    for (auto [index, warp] : llvm::enumerate(traced.log.warps))
      for (const Sighting &sighting : warp.sightings)
        ++habits[index % numWarps][sighting.pc];

  std::vector<std::string> names;
  for (unsigned warp = 0; warp < numWarps; ++warp)
    names.push_back(getThreads(launch, {}, warp, 0).role);
  for (unsigned first = 0; first < numWarps; ++first) {
    uint32_t group = 0;
    for (unsigned warp = first; warp < numWarps && names[first].empty(); ++warp)
      if (names[warp].empty() && areAlike(habits[first], habits[warp]))
        group |= 1u << warp;
    for (unsigned warp : LanesOf{group})
      names[warp] = (llvm::has_single_bit(group) ? "warp " : "warps ") +
                    formatRanges(group);
  }
  return names;
}

/// Only the even CTA of a pair issues their MMAs, so the same role has nothing
/// to do in the odd one.
static void markIdleWarps(ClusterTrace &trace) {
  auto isForPair = [](const Event &event) {
    const auto *mma = std::get_if<MmaEvent>(&event);
    return mma && mma->numCtas == 2;
  };
  // By the parity of the CTA's rank.
  std::array<llvm::SmallSet<unsigned, 2>, 2> issuingRoles;
  for (const WarpTrace &warp : trace.warps)
    if (llvm::any_of(warp.events, isForPair))
      issuingRoles[warp.rank % 2].insert(warp.role);
  for (WarpTrace &warp : trace.warps)
    warp.isIdle = warp.rank % 2 == 1 && issuingRoles[0].contains(warp.role) &&
                  !issuingRoles[1].contains(warp.role);
}

namespace {
/// Who uses a named barrier, as masks of a CTA's warps.
struct BarrierUsers {
  /// Those that arrive without waiting.
  uint32_t getPassers() const { return arrivers & ~waiters; }

  uint32_t arrivers = 0, waiters = 0;
};
} // namespace

/// By the barrier's index in `Recording::names`.
static std::vector<BarrierUsers> findBarrierUsers(const Recording &recording) {
  std::vector<BarrierUsers> users(recording.names.size());
  for (const ClusterTrace &trace : recording.traces) {
    for (const WarpTrace &warp : trace.warps) {
      auto add = [&](PhaseId id, uint32_t BarrierUsers::*mask) {
        if (id != noPhase && trace.phases[id].kind == Phase::NamedBarrier)
          users[trace.phases[id].name].*mask |= 1u << warp.index;
      };
      for (const Event &event : warp.events) {
        if (const auto *signal = std::get_if<SignalEvent>(&event))
          add(signal->phase, &BarrierUsers::arrivers);
        if (const auto *wait = std::get_if<WaitEvent>(&event))
          add(wait->phase, &BarrierUsers::waiters);
      }
    }
  }
  return users;
}

/// A role takes turns if each of its warps waits at one named barrier, and only
/// arrives at another, which no other role uses.
static void nameTurns(llvm::ArrayRef<std::string> roleOfWarp,
                      Recording &recording) {
  std::vector<BarrierUsers> users = findBarrierUsers(recording);
  for (const std::string &role : recording.roles) {
    uint32_t warps = 0, waiters = 0, passers = 0;
    for (auto [index, name] : llvm::enumerate(roleOfWarp))
      warps |= uint32_t(name == role) << index;
    llvm::SmallVector<size_t> turns;
    for (auto [name, barrier] : llvm::enumerate(users)) {
      if (!barrier.waiters || !barrier.getPassers() ||
          (barrier.arrivers & ~warps))
        continue;
      waiters |= barrier.waiters;
      passers |= barrier.getPassers();
      turns.push_back(name);
    }
    if (waiters == warps && passers == warps)
      for (size_t name : turns)
        recording.names[name] = awaitedTurn;
  }
}

/// An instruction that the source has no line for takes its neighbour's.
static void assignLines(const Program &program, const Tags &tags,
                        Recording &recording) {
  const Module &module = *program.module;
  std::map<std::pair<std::string, unsigned>, uint32_t> indices;
  std::optional<uint32_t> line;
  for (SassInstruction &instruction : recording.code) {
    const Statement *statement = tags.getStatement(instruction.tag);
    Location location = statement ? locate(program, {.statement = statement})
                                  : locateEntry(program);
    bool isKnown =
        statement && (module.files.empty() || location.file != module.fileName);
    if (isKnown || !line) {
      auto [it, isNew] = indices.try_emplace({location.file, location.line},
                                             recording.lines.size());
      if (isNew)
        recording.lines.push_back(location);
      line = it->second;
    }
    instruction.line = *line;
  }
}

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

namespace {
class Joiner {
public:
  Joiner(const Launch &launch, const Tags &tags, const Landmarks &landmarks,
         std::vector<FlowNode> nodes, Recording &recording)
      : launch(launch), tags(tags), landmarks(landmarks),
        finder(std::move(nodes), landmarks), recording(recording) {}

  llvm::Error join(const WarpLog &log, WarpTrace &trace);

private:
  /// The sightings that have a symbol.
  struct Run {
    const WarpLog &log;
    std::vector<Sighting> sightings;
    /// Of each, among all of the log's.
    std::vector<uint32_t> indices;
  };

  llvm::Error explain(const Run &run, const WarpTrace &trace, size_t sighting);
  std::optional<uint32_t> borrow(const Run &run, Symbol symbol,
                                 uint32_t near) const;
  void addSteps(const Run &run, const SassPath &path, WarpTrace &trace);

  const Launch &launch;
  const Tags &tags;
  const Landmarks &landmarks;
  PathFinder finder;
  Recording &recording;
  /// The warps of a role mostly run alike. The key tells whether they exit.
  std::map<std::pair<bool, std::vector<Sighting>>, SassPath> paths;
};
} // namespace

llvm::Error Joiner::explain(const Run &run, const WarpTrace &trace,
                            size_t sighting) {
  if (sighting >= run.sightings.size())
    return llvm::createStringError(llvm::formatv(
        "the SASS is too unlike what warp {0} ran of the PTX to be matched",
        trace.index));
  const Instruction &instruction =
      launch.program.code[run.sightings[sighting].pc];
  Location location = locate(launch.program, instruction);
  return llvm::createStringError(llvm::formatv(
      "no path through the SASS reaches {0} at {1}:{2} (line {3} of the PTX) "
      "as warp {4} does",
      getShortName(instruction), location.file, location.line, location.ptxLine,
      trace.index));
}

/// An access that ptxas moved to another block is sighted nearby.
std::optional<uint32_t> Joiner::borrow(const Run &run, Symbol symbol,
                                       uint32_t near) const {
  constexpr uint32_t reach = 128;
  for (uint32_t distance = 0; distance < reach; ++distance)
    for (uint32_t index : {near + distance, near - distance})
      if (index < run.sightings.size() &&
          landmarks.ptx[run.sightings[index].pc].symbol == symbol)
        return index;
  return std::nullopt;
}

static void append(WarpTrace &trace, uint32_t instruction,
                   llvm::ArrayRef<Event> events, bool isOff) {
  Step *last = trace.steps.empty() ? nullptr : &trace.steps.back();
  if (!last || last->numEvents || last->isOff ||
      last->first + last->numInstructions != instruction ||
      last->numInstructions == UINT16_MAX)
    last = &trace.steps.emplace_back(Step{instruction, 0, 0});
  ++last->numInstructions;
  last->numEvents = events.size();
  last->isOff = isOff;
  llvm::append_range(trace.events, events);
}

void Joiner::addSteps(const Run &run, const SassPath &path, WarpTrace &trace) {
  llvm::ArrayRef<uint32_t> matches = path.matches;
  uint32_t latest = 0;
  for (auto [first, end] : path.blocks) {
    // A fence runs if it is part of a PTX instruction that ran.
    llvm::SmallSet<uint32_t, 8> tagsRun;
    llvm::ArrayRef<uint32_t> ahead = matches;
    for (uint32_t index = first; index < end; ++index)
      if (landmarks.sass[index].symbol != noSymbol &&
          ahead.consume_front() != SassPath::unmatched &&
          recording.code[index].isPredicated)
        tagsRun.insert(recording.code[index].tag);

    for (uint32_t index = first; index < end; ++index) {
      SassInstruction &instruction = recording.code[index];
      const Landmark &landmark = landmarks.sass[index];
      std::optional<uint32_t> sighting;
      if (landmark.symbol != noSymbol) {
        if (uint32_t match = matches.consume_front();
            match != SassPath::unmatched)
          sighting = latest = match;
        else if (!landmark.isAnchor && !instruction.isPredicated &&
                 instruction.kind != SassKind::Compute)
          sighting = borrow(run, landmark.symbol, latest);
      }
      if (sighting && landmark.isAnchor)
        instruction.tag = tags.getTag(
            *launch.program.code[run.sightings[*sighting].pc].statement);
      append(trace, index,
             sighting ? run.log.getEvents(run.indices[*sighting])
                      : llvm::ArrayRef<Event>(),
             instruction.kind == SassKind::Fence && instruction.isPredicated &&
                 !tagsRun.contains(instruction.tag));
    }
  }
}

llvm::Error Joiner::join(const WarpLog &log, WarpTrace &trace) {
  Run run{log};
  bool isOtherArm = false;
  for (auto [index, sighting] : llvm::enumerate(log.sightings)) {
    isOtherArm |= sighting.isOtherArm;
    if (landmarks.ptx[sighting.pc].symbol == noSymbol)
      continue;
    run.sightings.push_back({sighting.pc, std::exchange(isOtherArm, false)});
    run.indices.push_back(index);
  }
  auto [path, isNew] = paths.try_emplace({log.hasExited, run.sightings});
  if (isNew) {
    auto found = finder.find(run.sightings, log.hasExited);
    if (auto *failure = std::get_if<PathFinder::Failure>(&found))
      return explain(run, trace, failure->sighting);
    path->second = std::get<SassPath>(std::move(found));
  }
  addSteps(run, path->second, trace);
  return llvm::Error::success();
}

static void addPhases(const ClusterLog &log, ClusterTrace &trace,
                      Recording &recording) {
  std::vector<uint32_t> names;
  for (const std::string &name : log.names)
    names.push_back(intern(recording.names, name));
  trace.phases = log.phases;
  for (Phase &phase : trace.phases)
    phase.name = names[phase.name];
  for (const WarpTrace &warp : trace.warps)
    for (const Event &event : warp.events)
      if (const auto *signal = std::get_if<SignalEvent>(&event))
        ++trace.phases[signal->phase].numSignals;
}

llvm::Error timing::joinTraces(const Launch &launch, const Tags &tags,
                               const llvm::BitVector &chosenLandmarks,
                               const Sample &sample, Recording &recording) {
  const Program &program = launch.program;
  unsigned warpsPerCta = launch.getWarpsPerCta();
  llvm::BitVector ran(program.code.size());
  for (const Sample::Traced &traced : sample.traced)
    for (const WarpLog &warp : traced.log.warps)
      for (const Sighting &sighting : warp.sightings)
        ran.set(sighting.pc);
  Landmarks landmarks = pairLandmarks(program, tags, recording.code,
                                      chosenLandmarks, ran, warpsPerCta == 1);
  llvm::Expected<std::vector<FlowNode>> nodes = buildFlowGraph(recording.code);
  if (!nodes)
    return nodes.takeError();
  Joiner joiner(launch, tags, landmarks, std::move(*nodes), recording);

  std::vector<std::string> roles = nameRoles(launch, sample);
  for (const auto &[outline, log] : sample.traced) {
    ClusterTrace trace{outline, log.isCut};
    for (auto [index, warpLog] : llvm::enumerate(log.warps)) {
      WarpTrace &warp = trace.warps.emplace_back();
      warp.rank = index / warpsPerCta;
      warp.index = index % warpsPerCta;
      warp.role = intern(recording.roles, roles[warp.index]);
      uint64_t wholeWork = sample.outlined[outline].warps[index].work;
      if (!warpLog.hasExited && warpLog.work < wholeWork)
        warp.share = double(warpLog.work) / wholeWork;
      if (llvm::Error error = joiner.join(warpLog, warp))
        return error;
    }
    addPhases(log, trace, recording);
    markIdleWarps(trace);
    recording.traces.push_back(std::move(trace));
  }
  nameTurns(roles, recording);
  assignLines(program, tags, recording);
  return llvm::Error::success();
}
