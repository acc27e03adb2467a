//===- SharedOperand.cpp - MMA operands in shared memory ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Mma/SharedOperand.h"

#include "truchet/Dialect/Analysis/MmaOperands.h"

using namespace mlir;
using namespace truchet;

int64_t SharedOperand::getAdvance(int64_t mn, int64_t k) const {
  Coordinate coordinate(2, mn);
  coordinate[kMode] = k;
  return MatrixDescriptor::encodeBytes(
      view.root.getType().getBytes(view.getPosition(coordinate).front()));
}

/// The sum of the offsets in the 16-byte units of a descriptor. Scaling each
/// step saves a shift for every stage of a ring.
static Value getOriginInChunks(Emitter &emit, ResolvedView view) {
  int64_t chunk = view.root.getType().getElementsIn(sharedChunkBytes);
  ResolvedView scaled = view;
  auto isScalable = [&](const ResolvedView::Offset &offset) {
    return llvm::all_of(offset.mode,
                        [&](AxisLeaf leaf) { return leaf.step % chunk == 0; });
  };
  llvm::erase_if(view.offsets, isScalable);
  llvm::erase_if(scaled.offsets, std::not_fn(isScalable));
  for (ResolvedView::Offset &offset : scaled.offsets)
    for (AxisLeaf &leaf : offset.mode)
      leaf.step /= chunk;
  return emit.add(emit.getOrigin(scaled).front(),
                  emit.div(emit.getOrigin(view).front(), chunk));
}

FailureOr<SharedOperand> SharedOperand::get(Emitter &emit, MmaOp mma,
                                            Value operand, unsigned kMode,
                                            ArrayRef<AxisLeaf> groups,
                                            int64_t extent, int64_t block) {
  FailureOr<ResolvedView> view = ResolvedView::getPhysical(operand);
  if (failed(view))
    return failure();
  auto buffer = view->root.getDefiningOp<SharedOp>();
  llvm::Expected<MatrixDescriptor> descriptor = describeOperand(
      operand, *view, {getMmaAtom(mma), kMode, groups, extent, block});
  if (!descriptor)
    return mma.emitError() << "an MMA cannot read this view of '"
                           << buffer.getName() << "', whose layout is "
                           << buffer.getLayoutAttr().getValue().str() << ": "
                           << llvm::toString(descriptor.takeError());

  // The address field leaves out the CTA's rank in its cluster.
  Value base = emit.div(
      emit.rem(SharedBaseOp::create(emit), MatrixDescriptor::byteMask + 1),
      sharedChunkBytes);
  Value lowWord = emit.add(
      base, int32_t(descriptor->encodeWgmma(buffer.getOffset().value_or(0))));
  ResolvedView own = *view;
  if (getSize(groups) > 1)
    own.offsets.insert(own.offsets.begin(),
                       {emit.div(WarpIdOp::create(emit), warpsPerWarpgroup),
                        *view->compose(groups)});
  return SharedOperand{*view, kMode, *descriptor,
                       emit.add(lowWord, getOriginInChunks(emit, own))};
}
