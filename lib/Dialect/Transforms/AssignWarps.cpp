//===- AssignWarps.cpp - Give each role its warps -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A wgmma needs four consecutive warps that start at a multiple of four, and
// setmaxnreg changes the registers of four such warps together. A CTA starts
// with the same count in every thread, and the roles can only trade within that
// pool.
//
//===----------------------------------------------------------------------===//

#include "AssignWarps.h"

#include "truchet/Dialect/Transforms/Passes.h"

#include "llvm/ADT/MapVector.h"

namespace truchet {
#define GEN_PASS_DEF_ASSIGNWARPS
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static bool hasBudget(RoleOp role) { return role.getRegisters().has_value(); }

RoleOp truchet::addIdleRole(RoleOp neighbour, int64_t warps) {
  auto builder = OpBuilder::atBlockEnd(neighbour->getBlock());
  auto idle = RoleOp::create(builder, neighbour.getLoc(), "idle", warps,
                             /*copies=*/1, neighbour.getRegistersAttr(),
                             /*manual=*/false, /*pair=*/false,
                             /*first_warp=*/nullptr);
  idle.getRegion().emplaceBlock();
  return idle;
}

/// The roles in the order of their warps, with idle ones wherever a warpgroup
/// would otherwise mix register counts.
static SmallVector<RoleOp> packRoles(KernelOp kernel) {
  SmallVector<RoleOp> order;
  llvm::MapVector<Attribute, SmallVector<RoleOp>> smallByRegisters;
  for (RoleOp role : kernel.getOps<RoleOp>()) {
    if (role.getWarps() % warpsPerWarpgroup == 0)
      order.push_back(role);
    else
      smallByRegisters[role.getRegistersAttr()].push_back(role);
  }
  bool trades = llvm::any_of(kernel.getOps<RoleOp>(), hasBudget);
  for (auto &[registers, roles] : smallByRegisters) {
    order.append(roles);
    int64_t warps =
        llvm::sum_of(llvm::map_range(roles, getAllWarps), int64_t(0));
    int64_t idle = llvm::alignTo(warps, warpsPerWarpgroup) - warps;
    if (trades && idle != 0)
      order.push_back(addIdleRole(roles.back(), idle));
  }
  return order;
}

LogicalResult truchet::setEntryRegisters(KernelOp kernel,
                                         ArrayRef<RoleOp> roles) {
  const Target &target = kernel.getTarget();
  int64_t threads = *kernel.getThreads(), requested = 0;
  for (RoleOp role : roles)
    requested += getAllWarps(role) * threadsPerWarp * *role.getRegisters();
  int64_t entry =
      llvm::alignTo(llvm::divideCeil(requested, threads), target.registerStep);
  int64_t most =
      llvm::alignDown(target.registersPerSm / threads, target.registerStep);
  if (entry > most) {
    RoleOp largest = *llvm::max_element(roles, [](RoleOp a, RoleOp b) {
      return a.getRegisters() < b.getRegisters();
    });
    InFlightDiagnostic error = largest.emitError()
                               << "the roles ask for " << requested
                               << " registers (";
    llvm::interleave(
        roles,
        [&](RoleOp role) {
          error << role.getName() << ": " << getAllWarps(role) * threadsPerWarp
                << " x " << *role.getRegisters();
        },
        [&] { error << ", "; });
    error << "), but a CTA of " << threads << " threads has " << most * threads
          << "; lower a count";
    int64_t excess = llvm::divideCeil(requested - most * threads,
                                      getAllWarps(largest) * threadsPerWarp);
    int64_t fitting = int64_t(*largest.getRegisters()) -
                      llvm::alignTo(excess, target.registerStep);
    if (fitting >= target.minRoleRegisters)
      error << ", such as that of '" << largest.getName() << "' to " << fitting;
    return error;
  }

  kernel.setEntryRegisters(
      std::min<int64_t>(entry, target.maxRoleRegisters - 1));
  for (RoleOp role : roles)
    if (role.getRegisters() == entry)
      role.removeRegistersAttr();
  return success();
}

static LogicalResult assignWarps(KernelOp kernel) {
  if (kernel.getOps<RoleOp>().empty())
    return kernel.emitError() << "kernel '" << kernel.getName()
                              << "' has no role, so no thread would run";
  if (kernel.getThreads())
    return success();

  SmallVector<RoleOp> roles = packRoles(kernel);
  int64_t warps = 0;
  for (RoleOp role : roles) {
    role.setFirstWarp(warps);
    warps += getAllWarps(role);
    int64_t limit = kernel.getTarget().maxThreadsPerCta / threadsPerWarp;
    if (warps > limit)
      return role.emitError()
             << "role '" << role.getName() << "' brings the CTA to " << warps
             << " warps, but " << kernel.getArch() << " allows " << limit;
  }
  kernel.setThreads(warps * threadsPerWarp);
  // The other budgets follow from layouts, and so are derived later.
  return llvm::all_of(roles, hasBudget) ? setEntryRegisters(kernel, roles)
                                        : success();
}

namespace {
struct AssignWarps : truchet::impl::AssignWarpsBase<AssignWarps> {
  void runOnOperation() override {
    if (failed(assignWarps(getOperation())))
      signalPassFailure();
  }
};
} // namespace
