//===- Pipeline.cpp - The passes, in order --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Compiler/Pipeline.h"

#include "Simplify.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/Transforms/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace truchet;

void truchet::registerInputDialects(DialectRegistry &registry) {
  registry.insert<TruchetDialect, arith::ArithDialect, math::MathDialect,
                  scf::SCFDialect, ub::UBDialect>();
}

void truchet::addPreparationPasses(OpPassManager &passes, bool debug) {
  OpPassManager &kernel = passes.nest<KernelOp>();
  kernel.addPass(createCheckLowerable());
  kernel.addPass(createPromoteVariables());
  if (!debug)
    kernel.addPass(createStripDebug());
  // CSE waits for the layouts: a view may be loaded twice to get two of them.
  kernel.addPass(createSimplify());
}

void truchet::addSchedulingPasses(OpPassManager &passes) {
  OpPassManager &kernel = passes.nest<KernelOp>();
  kernel.addPass(createAssignWarps());
  kernel.addPass(createUseTensorMemory());
  kernel.addPass(createUseWarpMma());
  kernel.addPass(createPromoteVariables());
  kernel.addPass(createShareAtomics());
  kernel.addPass(createChooseSwizzles());
  kernel.addPass(createInferLayouts());
  kernel.addPass(createCSEPass());
  kernel.addPass(createDeferReleases());
  kernel.addPass(createPlaceWaits());
  kernel.addPass(createAwaitCommits());
  kernel.addPass(createLowerRings());
  kernel.addPass(createPromoteVariables());
  kernel.addPass(createAllocateTensorMemory());
  kernel.addPass(createAllocateShared());
}

void truchet::addLoweringPasses(OpPassManager &passes, bool debug) {
  OpPassManager &features = passes.nest<KernelOp>();
  features.addPass(createStripHostCode());
  if (debug)
    features.addPass(createAssertIndices());
  features.addPass(createLowerTma());
  features.addPass(createLowerLaunchControl());
  features.addPass(createLowerTcgen05());
  features.addPass(createLowerTensorMemory());
  features.addPass(createLowerWgmma());
  features.addPass(createLowerWarpMma());
  features.addPass(createLowerMatrixCopies());
  features.addPass(createLowerVectorCopies());
  // Lowerings add assertions of their own.
  if (!debug)
    features.addPass(createStripDebug());
  passes.addPass(createLowerDebug());

  OpPassManager &kernel = passes.nest<KernelOp>();
  kernel.addPass(createPromoteVariables());
  kernel.addPass(createLowerMbarriers());
  kernel.addPass(createPackF32());
  kernel.addPass(createLowerTiles());
  kernel.addPass(createLowerMath());
  kernel.addPass(createLowerRoles());
  kernel.addPass(createCSEPass());
}

void truchet::addFinalPasses(OpPassManager &passes) {
  passes.addPass(createLowerKernel());
}

namespace {
struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<bool> debug{*this, "debug",
                     llvm::cl::desc("Keep prints and assertions")};
};
} // namespace

void truchet::registerPipeline() {
  PassPipelineRegistration<PipelineOptions>(
      "truchet-pipeline", "Lower kernels to the llvm and nvvm dialects",
      [](OpPassManager &passes, const PipelineOptions &options) {
        addPreparationPasses(passes, options.debug);
        addSchedulingPasses(passes);
        addLoweringPasses(passes, options.debug);
        addFinalPasses(passes);
      });
}
