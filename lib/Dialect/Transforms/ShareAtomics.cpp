//===- ShareAtomics.cpp - Give all threads an atomic's result -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/Ops.h"
#include "truchet/Dialect/Transforms/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_SHAREATOMICS
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

/// The thread that is elected for the atomic is the one that stores a scalar.
static void share(AtomicOp op) {
  auto role = op->getParentOfType<RoleOp>();
  ImplicitLocOpBuilder builder(op.getLoc(), role);
  auto type = ViewType::get(op.getContext(),
                            {int64_t(role.getCopies() * role.getWarps())},
                            op.getOld().getType(), Space::Shared);
  Value slots = SharedOp::create(builder, type, "atomic.old",
                                 /*layout=*/nullptr, /*swizzle=*/nullptr,
                                 /*offset=*/nullptr);

  builder.setInsertionPointAfter(op);
  Group scope = getScope(op);
  Value index = arith::MulIOp::create(
      builder, CopyIdOp::create(builder),
      arith::ConstantIntOp::create(builder, role.getWarps(), 32));
  if (scope == Group::Warp)
    index = arith::AddIOp::create(builder, index, WarpIdOp::create(builder));
  Value slot =
      SliceOp::create(builder, type.withShape({}), slots, ValueRange(index),
                      ValueRange(), ArrayRef{ShapedType::kDynamic},
                      ArrayRef<int64_t>{1}, ArrayRef<int64_t>{0});
  StringAttr reason = builder.getStringAttr(
      "one thread makes the atomic, and all read its result");
  BarrierOp::create(builder, scope, reason);
  auto store = StoreOp::create(builder, op.getOld(), slot);
  BarrierOp::create(builder, scope, reason);
  op.getOld().replaceAllUsesExcept(
      LoadOp::create(builder, type.getElementType(), slot), store);
}

namespace {
struct ShareAtomics : truchet::impl::ShareAtomicsBase<ShareAtomics> {
  void runOnOperation() override {
    SmallVector<AtomicOp> ops;
    getOperation().walk([&](AtomicOp op) {
      if (!isa<TensorType>(op.getOld().getType()) && !op.getPerThread() &&
          !op.getOld().use_empty())
        ops.push_back(op);
    });
    llvm::for_each(ops, share);
  }
};
} // namespace
