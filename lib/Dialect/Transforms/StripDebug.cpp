//===- StripDebug.cpp - Remove prints and assertions ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Transforms/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_STRIPDEBUG
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

namespace {
struct StripDebug : truchet::impl::StripDebugBase<StripDebug> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (op->hasTrait<DebugOnly>())
        op->erase();
    });
  }
};
} // namespace
