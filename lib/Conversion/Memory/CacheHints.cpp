//===- CacheHints.cpp - What the caches are told --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/CacheHints.h"

#include "Memory/Edges.h"
#include "Memory/Guards.h"
#include "truchet/Dialect/Analysis/Strides.h"

using namespace mlir;
using namespace truchet;

static constexpr int64_t cacheLineBytes = 128;

CacheHint truchet::getCacheHint(Operation *op) {
  return llvm::TypeSwitch<Operation *, CacheHint>(op)
      .Case<LoadOp, StoreOp, GatherOp>(
          [](auto access) { return access.getCache(); })
      .Default(CacheHint::Normal);
}

Value truchet::createCachePolicy(Emitter &emit, CacheHint hint) {
  if (hint != CacheHint::EvictFirst && hint != CacheHint::EvictLast)
    return {};
  std::string text = llvm::formatv(
      "createpolicy.fractional.L2::{0}.b64 $0, 1.0;", stringifyEnum(hint));
  Value policy = emit.assembly(text, "=l", emit.getI64Type(), {})[0];
  policy.getDefiningOp<LLVM::InlineAsmOp>().setHasSideEffects(false);
  return policy;
}

void truchet::emitAsyncCopy(Emitter &emit, Value destination, Value source,
                            int64_t size, Value bytes, CacheHint hint) {
  // Only the widest copy can bypass L1.
  auto level = size == maxVectorBytes ? NVVM::LoadCacheModifierKind::CG
                                      : NVVM::LoadCacheModifierKind::CA;
  Value policy = createCachePolicy(emit, hint);
  if (!policy) {
    NVVM::CpAsyncOp::create(emit, destination, source, size, level, bytes);
    return;
  }
  // The nvvm op takes no policy.
  Value address =
      LLVM::PtrToIntOp::create(emit, emit.getI32Type(), destination);
  std::string text = llvm::formatv(
      "cp.async.{0}.shared.global.L2::cache_hint [$0], [$1], {1}, $2, $3;",
      NVVM::stringifyLoadCacheModifierKind(level), size);
  emit.assembly(text, "r,l,r,l,~{memory}", {},
                {address, source, bytes, policy});
}

/// Prefetches the line of the element at `position`, if that exists.
static void prefetchLine(Emitter &emit, PrefetchOp op, const ResolvedView &view,
                         ArrayRef<Value> position) {
  Value exists = passesGuards(emit, view);
  Value offset = emit.constant(0, emit.getI64Type());
  for (auto [axis, at] : llvm::enumerate(position)) {
    Bounds bounds = Bounds::get(emit, view, axis);
    exists = emit.both(
        exists,
        emit.below(emit.createOrFold<arith::SubIOp>(at, bounds.begin),
                   emit.createOrFold<arith::SubIOp>(bounds.end, bounds.begin)));
    offset = emit.add(offset, buildOffset(emit, view, axis, at));
  }
  Value address = emit.add(AddressOp::create(emit, emit.getI64Type(), view.root,
                                             /*written=*/false),
                           emit.getBytes(offset, view.root.getType()));
  // The instruction has no form that evicts first.
  emit.assembly(op.getCache() == CacheHint::EvictLast
                    ? "@$0 prefetch.global.L2::evict_last [$1];"
                    : "@$0 prefetch.global.L2 [$1];",
                "b,l", {}, {exists, address});
}

LogicalResult truchet::prefetchByThreads(PrefetchOp op) {
  FailureOr<ResolvedView> view = ResolvedView::getPhysical(op.getSource());
  if (failed(view))
    return failure();
  AxisLeaves rows;
  for (const AxisLeaves &mode : view->modes)
    rows.append(mode);
  AxisLeaf run{1, 1, 0};
  auto *contiguous = llvm::find_if(rows, [&](AxisLeaf leaf) {
    return leaf.axis == view->getUnitAxis() && leaf.step == 1;
  });
  if (contiguous != rows.end()) {
    run = *contiguous;
    rows.erase(contiguous);
  }
  // A run may start within a line, so its last element is asked for as well.
  int64_t line = view->root.getType().getElementsIn(cacheLineBytes);
  int64_t perRow = llvm::divideCeil(run.extent - 1, line) + 1;

  Emitter emit(op);
  auto loop = scf::ForOp::create(
      emit, emit.getThread(), emit.constant(perRow * getSize(rows)),
      emit.constant(getScopeWarps(op) * threadsPerWarp));
  emit.setInsertionPointToStart(loop.getBody());
  Value index = loop.getInductionVar();
  SmallVector<Value> position = emit.getOrigin(*view);
  SmallVector<Value> row =
      emit.evaluate(rows, emit.div(index, perRow), view->numAxes);
  for (auto [sum, part] : llvm::zip(position, row))
    sum = emit.add(sum, part);
  if (run.extent > 1)
    position[run.axis] = emit.add(position[run.axis],
                                  emit.createOrFold<arith::MinUIOp>(
                                      emit.mul(emit.rem(index, perRow), line),
                                      emit.constant(run.extent - 1)));
  prefetchLine(emit, op, *view, position);
  op.erase();
  return success();
}
