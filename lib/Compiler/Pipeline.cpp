//===- Pipeline.cpp - The passes, in order --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Compiler/Pipeline.h"

#include "PassOrder.h"
#include "Simplify.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/IR/Actors.h"
#include "truchet/Dialect/IR/TensorMemory.h"
#include "truchet/Dialect/Transforms/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/StringExtras.h"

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
  kernel.addPass(createAlignOffsets());
  kernel.addPass(createAssignWarps());
  kernel.addPass(createSelectMma());
  kernel.addPass(createPromoteVariables());
  kernel.addPass(createShareAtomics());
  kernel.addPass(createPadTiles());
  kernel.addPass(createInferLayouts());
  kernel.addPass(createChooseSwizzles());
  kernel.addPass(createCSEPass());
  kernel.addPass(createExpandConversions());
  kernel.addPass(createAssignRegisters());
  kernel.addPass(createDeferReleases());
  kernel.addPass(createPlaceWaits());
  kernel.addPass(createAwaitCommits());
  kernel.addPass(createLowerRings());
  kernel.addPass(createPromoteVariables());
  kernel.addPass(createAllocateTensorMemory());
  kernel.addPass(createAwaitLaunch());
  kernel.addPass(createAllocateShared());
}

void truchet::addLoweringPasses(OpPassManager &passes, bool debug,
                                StringRef disabledHints) {
  OpPassManager &features = passes.nest<KernelOp>();
  features.addPass(createFoldIntegers());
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
  // The accesses have now had the use of the requirements and the grid.
  features.addPass(createStripHostCode());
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
  AddHintsOptions hints;
  for (StringRef flag : llvm::split(disabledHints, ','))
    if (!flag.empty())
      hints.disable.push_back(flag.str());
  kernel.addPass(createAddHints(hints));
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

//===----------------------------------------------------------------------===//
// Why the order is what it is
//===----------------------------------------------------------------------===//

/// Whether `kernel` holds an `Op` that `accepts`, if given, is true of.
template <typename Op>
static bool holds(KernelOp kernel, function_ref<bool(Op)> accepts = nullptr) {
  WalkResult result = kernel.walk([&](Op op) {
    return !accepts || accepts(op) ? WalkResult::interrupt()
                                   : WalkResult::advance();
  });
  return result.wasInterrupted();
}

static bool hasVariables(KernelOp kernel) { return holds<VariableOp>(kernel); }

static bool usesAtomicResults(KernelOp kernel) {
  return holds<AtomicOp>(kernel, [](AtomicOp op) {
    return getElectorate(op) != Group::Thread && !op->use_empty();
  });
}

static bool usesReplicatedAtomicResults(KernelOp kernel) {
  return holds<AtomicOp>(kernel, [](AtomicOp op) {
    return !op->use_empty() && getReplicatedLayout(op);
  });
}

static bool hasAccessesToOrder(KernelOp kernel) {
  return holds<AccessOpInterface>(kernel, [](AccessOpInterface op) {
    return !op->getParentOfType<RoleOp>().getManual();
  });
}

static bool waitsForTcgen05(KernelOp kernel) {
  return holds<WaitOp>(kernel, [](WaitOp op) {
    return op.getQueue() == Queue::Mma &&
           hasTensorMma(op->getParentOfType<RoleOp>());
  });
}

static bool lacksSomeBudgets(KernelOp kernel) {
  return !kernel.getEntryRegisters() && holds<RoleOp>(kernel, [](RoleOp role) {
    return role.getRegisters().has_value();
  });
}

static bool neverAwaitsLaunch(KernelOp kernel) {
  return kernel.getDependentLaunch() && holds<RoleOp>(kernel) &&
         !holds<WaitLaunchOp>(kernel);
}

static PassOrder describeOrder() {
  using Need = OrderConstraint::Need;
  const std::vector<StringRef> featureLowerings = {
      "lower-tma",           "lower-launch-control", "lower-tcgen05",
      "lower-tensor-memory", "lower-wgmma",          "lower-warp-mma",
      "lower-matrix-copies", "lower-vector-copies"};

  PassOrder order;
  order.first = "check-lowerable";
  order.last = "lower-kernel";
  order.substitutes["use-warp-mma"] = "select-mma";
  // clang-format off
  order.constraints = {
    // Scheduling.
    {"align-offsets", {"choose-swizzles"},
     "layouts suit the alignment of views", Need::Optional},
    {"select-mma", {"choose-swizzles", "infer-layouts"},
     "a buffer is laid out for the instructions that read it"},
    {"share-atomics", {"choose-swizzles", "infer-layouts"},
     "it adds buffers"},
    {"share-atomics", {"lower-vector-copies"},
     "only one thread would have the result of an atomic",
     Need::Critical, usesAtomicResults},
    {"select-mma", {"pad-tiles"},
     "the tiles of an MMA keep their shapes"},
    {"pad-tiles", {"infer-layouts"},
     "a layout is for the padded shape", Need::Optional},
    {"choose-swizzles", {"expand-conversions", "place-waits"},
     "layouts say how much room buffers take, and where they overlap"},
    {"promote-variables", {"infer-layouts", "lower-tiles"},
     "only a value has a layout and registers",
     Need::Repeated, hasVariables},
    {"assign-warps", {"place-waits"},
     "which thread is elected depends on where its role starts"},
    {"infer-layouts", {"place-waits"},
     "layouts say which threads make an access"},
    {"infer-layouts", {"expand-conversions"},
     "the two layouts decide the way of a conversion"},
    {"expand-conversions", {"place-waits"},
     "it adds stores and loads", Need::Optional},
    {"expand-conversions", {"lower-vector-copies"},
     "only one replica would have the old values of an atomic",
     Need::Occasional, usesReplicatedAtomicResults},
    {"assign-warps", {"assign-registers"},
     "a budget belongs to a whole warpgroup"},
    {"infer-layouts", {"assign-registers"},
     "layouts say how many registers a tile takes"},
    {"assign-registers", {"lower-rings"},
     "it may add a role", Need::Optional},
    {"assign-registers", {"lower-roles"},
     "some roles state their registers, and the others have none",
     Need::Repeated, lacksSomeBudgets},
    {"defer-releases", {"place-waits"},
     "a release is waited for where it ends up"},
    {"place-waits", {"await-commits"},
     "it makes the waits that become commits"},
    {"place-waits", {"lower-rings"},
     "a release must wait for the accesses to its stage",
     Need::Critical, hasAccessesToOrder},
    {"await-commits", {"lower-rings"},
     "nothing else waits for tcgen05",
     Need::Critical, waitsForTcgen05},
    {"lower-rings", {"allocate-tensor-memory"},
     "rings need the overlays, and their waits need fences for tensor memory"},
    {"allocate-tensor-memory", {"allocate-shared"},
     "the address of tensor memory is kept in shared memory"},

    // Lowering.
    {"place-waits", featureLowerings,
     "an access that is lowered gets no wait or fence",
     Need::Critical, hasAccessesToOrder},
    {"await-launch", featureLowerings,
     "an access that is lowered does not wait for the previous launch",
     Need::Repeated, neverAwaitsLaunch},
    {"allocate-shared", featureLowerings,
     "a lowering needs the whole schedule, and every address"},
    {"allocate-shared", {"assert-indices", "fold-integers", "pack-f32"},
     "it must not change the schedule"},
    {"fold-integers", {"lower-tiles"},
     "it decides a mask for a whole tile at once", Need::Optional},
    {"assert-indices", featureLowerings,
     "it checks the views and barriers of accesses", Need::Optional},
    {"lower-tcgen05", {"lower-tensor-memory"},
     "the roles of a pair are confined to one CTA with their MMAs in them"},
    {"lower-matrix-copies", {"lower-vector-copies"},
     "vector copies take all the loads and stores that are left"},
    {"lower-tma", {"lower-debug", "lower-mbarriers"},
     "it adds assertions, and signals mbarriers"},
    {"lower-vector-copies", {"lower-debug"},
     "it adds assertions"},
    {"lower-launch-control", {"lower-mbarriers"},
     "it signals mbarriers"},
    {"lower-tensor-memory", {"lower-mbarriers", "lower-tiles"},
     "it adds to the kernel's start, and unpacks tiles"},
    {"lower-wgmma", {"lower-tiles"},
     "it unpacks tiles"},
    {"lower-warp-mma", {"lower-tiles"},
     "it unpacks tiles"},
    {"lower-debug", {"lower-tiles"},
     "it unpacks tiles"},
    {"pack-f32", {"lower-tiles"},
     "it pairs the elements of tiles", Need::Optional},
    {"lower-tiles", {"lower-math", "lower-roles"},
     "it leaves scalars, and uses the thread's index in its role"},
    {"lower-mbarriers", {"lower-roles"},
     "it elects threads of roles"},
    {"lower-math", {"add-hints", "lower-kernel"},
     "it chooses the instructions for arithmetic"},
    {"lower-roles", {"add-hints", "lower-kernel"},
     "it leaves the code of one thread"},

    // The end.
    {"strip-host-code", {"lower-kernel"},
     "what only the host needs would take parameters of the entry"}};
  // clang-format on
  return order;
}

void truchet::checkPassOrder(PassManager &passes) {
  static const PassOrder order = describeOrder();
  passes.addInstrumentation(createOrderChecker(order));
}
