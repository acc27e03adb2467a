//===- AssignRegisters.cpp - Derive each role's budget --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Without setmaxnreg every thread has an equal share of the SM's registers, and
// ptxas takes no more of that than it needs, which may leave room for a second
// CTA. So the roles trade only if that share is too small for one of them.
//
//===----------------------------------------------------------------------===//

#include "AssignWarps.h"
#include "truchet/Dialect/Analysis/RegisterPressure.h"
#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Dialect/Transforms/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_ASSIGNREGISTERS
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

/// For addresses, counters and the temporaries of a role's instructions.
static constexpr int64_t scalarRegisters = 40;
/// For a role's temporaries, if it also works on tiles.
static constexpr int64_t temporaryRegisters = 8;

namespace {
/// Roles that fill whole warpgroups together, and so have one budget.
struct Team {
  SmallVector<RoleOp> roles;
  int64_t warps = 0;
  RegisterPressure pressure;
  /// Whether the author has stated the budget.
  bool isGiven = false;
  int64_t budget = 0;

  int64_t getThreads() const {
    return llvm::alignTo(warps, warpsPerWarpgroup) * threadsPerWarp;
  }
  int64_t getNeed() const {
    return pressure.tiles + scalarRegisters +
           (pressure.tiles == 0 ? 0 : temporaryRegisters);
  }
};
} // namespace

static SmallVector<Team> formTeams(ArrayRef<RoleOp> roles) {
  SmallVector<Team> teams;
  for (RoleOp role : roles) {
    if (teams.empty() || teams.back().warps % warpsPerWarpgroup == 0)
      teams.emplace_back();
    Team &team = teams.back();
    team.roles.push_back(role);
    team.warps += getAllWarps(role);
    team.isGiven = role.getRegisters().has_value();
    team.budget = role.getRegisters().value_or(0);
  }
  return teams;
}

static void estimate(Team &team) {
  for (RoleOp role : team.roles) {
    RegisterPressure own = estimateRegisterPressure(role);
    team.pressure.tiles = std::max(team.pressure.tiles, own.tiles);
    team.pressure.largest = std::max(team.pressure.largest, own.largest);
  }
}

/// Hands out `pool` a step at a time, to whichever team is furthest from its
/// need and has less than `getMost` allows.
static void distribute(MutableArrayRef<Team> teams, int64_t pool, int64_t step,
                       function_ref<int64_t(const Team &)> getMost) {
  for (const Team &team : teams)
    pool -= team.budget * team.getThreads();
  while (true) {
    Team *neediest = nullptr;
    for (Team &team : teams)
      if (!team.isGiven && team.budget + step <= getMost(team) &&
          step * team.getThreads() <= pool &&
          (!neediest || team.budget * neediest->getNeed() <
                            neediest->budget * team.getNeed()))
        neediest = &team;
    if (!neediest)
      return;
    neediest->budget += step;
    pool -= step * neediest->getThreads();
  }
}

/// Gives each team a budget, and returns whether they should trade.
static bool chooseBudgets(MutableArrayRef<Team> teams, const Target &target) {
  int64_t threads = 0;
  for (const Team &team : teams)
    threads += team.getThreads();
  int64_t step = target.registerStep;
  int64_t share = llvm::alignDown(target.registersPerSm / threads, step);
  bool someAreGiven = llvm::any_of(teams, std::mem_fn(&Team::isGiven));
  if (!someAreGiven && (teams.size() == 1 || share >= target.maxRoleRegisters))
    return false;

  for (Team &team : teams) {
    if (team.isGiven)
      continue;
    estimate(team);
    team.budget = target.minRoleRegisters;
    // No role gives up registers that its tiles were using.
    if (!someAreGiven && team.pressure.tiles != 0)
      team.budget =
          std::min<int64_t>(llvm::alignTo(team.getNeed(), step), share);
  }
  distribute(teams, share * threads, step, [&](const Team &team) {
    // Beside the author's figures, room for a second CTA may be intended.
    int64_t enough = team.getNeed() + team.getNeed() / 4;
    return std::min<int64_t>(target.maxRoleRegisters,
                             someAreGiven ? enough : target.maxRoleRegisters);
  });

  // The estimate misses more where the tiles are larger. Tiles that take half
  // the share rule out a second CTA in any case.
  auto gains = [&](const Team &team) {
    return team.getNeed() + team.pressure.tiles / 4 > share &&
           team.budget > share && 2 * team.pressure.tiles > share;
  };
  auto holdsItsTiles = [](const Team &team) {
    return team.budget > team.pressure.largest;
  };
  return someAreGiven ||
         (llvm::any_of(teams, gains) && llvm::all_of(teams, holdsItsTiles));
}

static void setBudget(RoleOp role, const Team &team) {
  role.setRegisters(team.budget);
  if (role.getBody()->empty())
    return;
  // The estimate's total is left unsaid. It counts whole tiles, of which ptxas
  // often needs only a few elements at a time, so it cannot foretell a spill.
  std::string tiles;
  if (RegisterPressure own = estimateRegisterPressure(role); own.peak)
    tiles = llvm::formatv("; its largest tile takes {0}, and the most tiles "
                          "are live at {1}",
                          own.largest, describeLine(own.peak, role.getLoc()));
  addRemark(role.getLoc(), "registers",
            llvm::formatv("role '{0}' gets {1} registers a thread{2}; set "
                          "registers= to overrule the budget",
                          role.getName(), team.budget, tiles));
}

static void markIfCrowded(KernelOp kernel, Team &team) {
  // Beyond this, ptxas has been seen to spill for the sake of one more CTA.
  constexpr int64_t manyRegisters = 128;
  estimate(team);
  if (team.getNeed() > manyRegisters)
    kernel->setAttr(crowdedAttrName, UnitAttr::get(kernel.getContext()));
}

static LogicalResult assignRegisters(KernelOp kernel) {
  if (!kernel.getThreads())
    return kernel.emitError(
        "the kernel has no threads yet; run truchet-assign-warps");
  if (kernel.getEntryRegisters())
    return success();
  auto roles = llvm::to_vector(kernel.getOps<RoleOp>());
  llvm::sort(roles, [](RoleOp a, RoleOp b) {
    return a.getFirstWarp() < b.getFirstWarp();
  });
  SmallVector<Team> teams = formTeams(roles);
  if (roles.size() == 1)
    markIfCrowded(kernel, teams.front());
  if (teams.empty() || !chooseBudgets(teams, kernel.getTarget()))
    return success();

  for (const Team &team : teams)
    if (!team.isGiven)
      for (RoleOp role : team.roles)
        setBudget(role, team);
  int64_t warps = *kernel.getThreads() / threadsPerWarp;
  int64_t wholeWarps = llvm::alignTo(warps, warpsPerWarpgroup);
  if (wholeWarps != warps) {
    roles.push_back(addIdleRole(roles.back(), wholeWarps - warps));
    roles.back().setFirstWarp(warps);
    kernel.setThreads(wholeWarps * threadsPerWarp);
  }
  return setEntryRegisters(kernel, roles);
}

namespace {
struct AssignRegisters : truchet::impl::AssignRegistersBase<AssignRegisters> {
  void runOnOperation() override {
    if (failed(assignRegisters(getOperation())))
      signalPassFailure();
  }
};
} // namespace
