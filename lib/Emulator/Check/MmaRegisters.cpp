//===- MmaRegisters.cpp - Registers that a wgmma holds --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/Check.h"
#include "Instructions/Arithmetic/Arithmetic.h"
#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

namespace {
class MmaRegisterChecker : public Observer {
public:
  explicit MmaRegisterChecker(Cluster &cluster)
      : cluster(cluster), warps(cluster.warps.size()) {}

  void executed(Warp &, const Instruction &, LaneMask) override;
  void fenced(Warp &warp, LaneMask, Fence fence, Ordering) override {
    getState(warp).fences += fence == Fence::Mma;
  }
  void issuedMma(Warp &, const Instruction &, const MmaIssue &) override;
  void awaitedMmas(Warp &warp, uint32_t serial) override {
    getState(warp).awaited = serial;
  }

private:
  struct Register {
    /// The latest wgmma to use it.
    const Instruction *mma = nullptr;
    uint32_t serial = 0;
    /// 0 if it was an operand, not the accumulator.
    unsigned shape = 0;
    /// The latest other instruction to use it, and the fences before that.
    const Instruction *access = nullptr;
    uint32_t fencesAtAccess = 0, fencesAtWrite = UINT32_MAX;
  };
  struct WarpState {
    std::vector<Register> registers;
    uint32_t fences = 0, awaited = 0;
    const Instruction *latestMma = nullptr;
  };

  WarpState &getState(const Warp &warp) { return warps[warp.clusterIndex]; }
  void reportInFlight(const Site &site, Slot slot, llvm::StringRef verb);
  void reportUnfenced(const Site &site, Slot slot);

  Cluster &cluster;
  std::vector<WarpState> warps;
};
} // namespace

void MmaRegisterChecker::reportInFlight(const Site &site, Slot slot,
                                        llvm::StringRef verb) {
  if (cluster.hasError())
    return;
  const Register &held = getState(*site.warp).registers[slot];
  llvm::StringRef name = cluster.program.slotNames[slot];
  Finding finding = makeFinding(
      FindingKind::AsyncRegister, site,
      formatv("{0} {1} register {2}, which is {3} of a wgmma that has not been "
              "waited for",
              getShortName(*site.instruction), verb, name,
              held.shape ? "the accumulator" : "operand A"),
      "run 'wgmma.commit_group', then 'wgmma.wait_group' with few enough "
      "groups "
      "pending to cover that wgmma");
  finding.object = name;
  addNote(finding, {site.warp, held.mma, allLanes}, "the wgmma is issued here");
  cluster.report(std::move(finding));
}

void MmaRegisterChecker::reportUnfenced(const Site &site, Slot slot) {
  if (cluster.hasError())
    return;
  const WarpState &state = getState(*site.warp);
  llvm::StringRef name = cluster.program.slotNames[slot];
  Finding finding = makeFinding(
      FindingKind::AsyncRegister, site,
      state.fences
          ? formatv("no 'wgmma.fence' stands between this wgmma and the "
                    "last access to its register {0}",
                    name)
                .str()
          : "no 'wgmma.fence' comes before the warp's first wgmma",
      "run 'wgmma.fence' after the registers are ready and before the wgmma");
  finding.object = name;
  if (const Instruction *access = state.registers[slot].access)
    addNote(finding, {site.warp, access, allLanes}, name + " is accessed here");
  cluster.report(std::move(finding));
}

void MmaRegisterChecker::executed(Warp &warp, const Instruction &instruction,
                                  LaneMask lanes) {
  WarpState &state = getState(warp);
  if (!lanes || &instruction == state.latestMma)
    return;
  if (state.registers.empty())
    state.registers.resize(cluster.program.getNumSlots());
  // nvcc sinks the moves that set up an inline wgmma's operands past the fence,
  // and ptxas folds them away. So a move is as old as the value that it moves.
  bool isMove = instruction.compute == copySlots && !instruction.guard &&
                instruction.uses.size() == instruction.defs.size();
  auto touch = [&](Slot slot, bool writes) {
    Register &each = state.registers[slot];
    if (each.serial > state.awaited && (writes || each.shape))
      reportInFlight({&warp, &instruction, lanes}, slot,
                     writes ? "writes" : "reads");
    if (isMove)
      return;
    each.access = &instruction;
    each.fencesAtAccess = state.fences;
    if (writes)
      each.fencesAtWrite = state.fences;
  };
  for (Slot slot : instruction.uses)
    touch(slot, false);
  for (Slot slot : instruction.defs)
    touch(slot, true);
  if (!isMove)
    return;
  for (auto [to, from] : llvm::zip(instruction.defs, instruction.uses)) {
    Register &copy = state.registers[to];
    copy.access = state.registers[from].access;
    copy.fencesAtAccess = copy.fencesAtWrite =
        state.registers[from].fencesAtWrite;
  }
}

void MmaRegisterChecker::issuedMma(Warp &warp, const Instruction &instruction,
                                   const MmaIssue &issue) {
  WarpState &state = getState(warp);
  state.registers.resize(cluster.program.getNumSlots());
  state.latestMma = &instruction;
  Site site{&warp, &instruction, allLanes};
  auto hold = [&](Slot slot, unsigned shape) {
    Register &each = state.registers[slot];
    // Accumulations of one shape follow each other, and operands can be shared.
    if (each.serial > state.awaited && each.shape != shape)
      reportInFlight(site, slot, shape ? "accumulates into" : "reads");
    if (!state.fences ||
        (shape ? each.fencesAtAccess : each.fencesAtWrite) == state.fences)
      reportUnfenced(site, slot);
    each.mma = &instruction;
    each.serial = issue.serial;
    each.shape = shape;
  };
  for (Slot slot : instruction.defs)
    hold(slot, issue.shape);
  for (Slot slot : issue.aRegisters)
    hold(slot, 0);
}

void emulator::checkMmaRegisters(Launch &launch) {
  if (!launch.program.module->isDebug &&
      llvm::any_of(launch.program.code, [](const Instruction &instruction) {
        return instruction.statement->name.starts_with("wgmma");
      }))
    launch.observers.push_back([](Cluster &cluster) {
      return std::make_unique<MmaRegisterChecker>(cluster);
    });
}
