//===- GridBarrier.cpp - Only some launches may sync a grid ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/Check.h"
#include "Machine/Cluster.h"
#include "Machine/Report.h"

using namespace truchet::emulator;

namespace {
class GridBarrierChecker final : public Observer {
  void accessed(Warp &warp, const Instruction &instruction,
                const Access &access) override {
    if (access.lanes &&
        access.places[*LanesOf{access.lanes}].region->name == gridWorkspaceName)
      warp.cluster.stop(makeFinding(
          FindingKind::Trap, {&warp, &instruction, access.lanes},
          "the grid synchronizes, but its launch is not cooperative",
          "launch it by cudaLaunchCooperativeKernel, or with the cooperative "
          "attribute"));
  }
};
} // namespace

void truchet::emulator::forbidGridBarrier(Launch &launch) {
  if (llvm::any_of(launch.program.module->variables, [](const Variable &each) {
        return each.name == gridWorkspaceName;
      }))
    launch.observers.push_back(
        [](Cluster &) { return std::make_unique<GridBarrierChecker>(); });
}
