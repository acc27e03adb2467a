//===- SelectMma.cpp - Select each MMA's instruction ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// wgmma, tcgen05.mma and mma.sync differ in where their sums are and in when
// they finish. So this runs before layouts are inferred and waits are placed,
// and gives each accumulator the form that its instruction needs.
//
//===----------------------------------------------------------------------===//

#include "MmaRewrites.h"
#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Dialect/Transforms/Passes.h"
#include "truchet/Target/Atoms.h"

namespace truchet {
#define GEN_PASS_DEF_SELECTMMA
#define GEN_PASS_DEF_USETENSORMEMORY
#define GEN_PASS_DEF_USEWARPMMA
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static void remarkOnFallback(const MmaChoice &choice, MmaFamily fastest) {
  if (!choice.obstacle || choice.mmas.empty())
    return;
  const MmaObstacle &obstacle = *choice.obstacle;
  std::string message = llvm::formatv(
      "the MMA at {0} is {1}, which is slower than {2}, because {3}; {4}",
      describeLine(choice.mmas.front()->getLoc(), obstacle.location),
      getInfo(choice.family).mnemonic, getInfo(fastest).mnemonic,
      obstacle.cause, obstacle.cure);
  auto add = obstacle.isAvoidable ? addWarningRemark : addRemark;
  add(obstacle.location, "mma_fallback", message);
}

template <typename AnyMmaOp>
static void recordAtom(AnyMmaOp mma, MmaBlock block) {
  const MmaAtom &atom = getMmaAtom(mma);
  mma.setAtom(atom.name);
  MmaTypes types = getMmaTypes(mma);
  addRemark(
      mma.getLoc(), "mma",
      llvm::formatv("{0} m{1}n{2}k{3} adds {4} times {5}{6} to {7}{8}",
                    getInfo(atom.family).mnemonic, block.rows * block.ctas,
                    block.columns, atom.k, getMmaOperandName(types.a),
                    getMmaOperandName(types.b), describeScale(types.scale),
                    getName(atom.accumulator.type),
                    block.ctas > 1 ? ", over a pair of CTAs" : ""));
}

static void recordAtoms(RoleOp role) {
  role.walk([](Operation *op) {
    if (auto mma = dyn_cast<MmaOp>(op))
      recordAtom(mma, getMmaBlock(mma));
    else if (auto warpMma = dyn_cast<WarpMmaOp>(op))
      recordAtom(warpMma, {mmaSyncM, mmaSyncN});
  });
}

static std::vector<MmaPlan> planRoles(KernelOp kernel, MmaSelector &selector) {
  std::vector<MmaPlan> plans;
  for (RoleOp role : kernel.getOps<RoleOp>())
    plans.push_back(selector.select(role));
  return plans;
}

namespace {
struct SelectMma : truchet::impl::SelectMmaBase<SelectMma> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (failed(splitAccumulators(kernel)))
      return signalPassFailure();
    SmallVector<MmaFamily> families = getMmaFamilies(kernel.getTarget());
    layOutNarrowBuffers(kernel);
    MmaSelector selector(kernel, families, Staging::Allowed);
    for (const MmaPlan &plan : planRoles(kernel, selector)) {
      for (const MmaChoice &choice : plan.choices)
        remarkOnFallback(choice, families.front());
      PlannedBuffers buffers(plan, selector.shouldShareColumns());
      stageOperands(plan, buffers);
      useTensorMemory(plan, buffers);
      if (failed(stageScales(plan.role, buffers)) ||
          failed(useWarpMma(plan.role, plan.choices)))
        return signalPassFailure();
      recordAtoms(plan.role);
    }
  }
};

struct UseTensorMemory : truchet::impl::UseTensorMemoryBase<UseTensorMemory> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (failed(splitAccumulators(kernel)))
      return signalPassFailure();
    MmaSelector selector(kernel, getMmaFamilies(kernel.getTarget()),
                         Staging::Forbidden);
    for (const MmaPlan &plan : planRoles(kernel, selector)) {
      PlannedBuffers buffers(plan, /*sharesColumns=*/false);
      useTensorMemory(plan, buffers);
    }
  }
};

struct UseWarpMma : truchet::impl::UseWarpMmaBase<UseWarpMma> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (failed(splitAccumulators(kernel)))
      return signalPassFailure();
    SmallVector<MmaFamily> families = getMmaFamilies(kernel.getTarget());
    llvm::erase(families, MmaFamily::Tcgen05);
    MmaSelector selector(kernel, families, Staging::Forbidden);
    for (const MmaPlan &plan : planRoles(kernel, selector))
      if (failed(useWarpMma(plan.role, plan.choices)))
        return signalPassFailure();
  }
};
} // namespace
