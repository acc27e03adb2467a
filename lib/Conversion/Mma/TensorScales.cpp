//===- TensorScales.cpp - The scales of a tcgen05.mma ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Mma/TensorScales.h"

#include "Memory/TensorAddress.h"
#include "truchet/Dialect/Analysis/MmaOperands.h"
#include "truchet/Dialect/IR/TensorMemory.h"

using namespace mlir;
using namespace truchet;

/// The descriptor of the tile at which the logical `view` starts. It reads the
/// tile as 32 rows of 16 bytes.
static Value getDescriptor(Emitter &emit, const ResolvedView &view) {
  auto buffer = view.root.getDefiningOp<SharedOp>();
  // The address field leaves out the CTA's rank in its cluster.
  Value chunks =
      emit.add(emit.div(emit.rem(SharedBaseOp::create(emit),
                                 MatrixDescriptor::byteMask + 1),
                        sharedChunkBytes),
               MatrixDescriptor::encodeBytes(buffer.getOffset().value_or(0)));
  SmallVector<Value> origin = emit.getOrigin(view);
  for (auto [mode, start] :
       llvm::zip_equal(buffer.getLayoutAttr().getValue().getModes(), origin)) {
    // The view starts at a tile, so smaller steps add nothing.
    AxisLeaves leaves;
    for (Leaf leaf : mode.getLeaves())
      leaves.push_back({leaf.extent, leaf.stride / sharedChunkBytes, 0});
    chunks = emit.add(chunks, emit.evaluate(leaves, start, 1).front());
  }
  MatrixDescriptor descriptor{.major = Major::K,
                              .leadingBytes = 0,
                              .strideBytes = sharedAtomRows * sharedChunkBytes,
                              .swizzleBytes = 0};
  return emit.joinWords(chunks, llvm::Hi_32(descriptor.encodeTcgen05(0)));
}

FailureOr<TensorScales> TensorScales::get(Emitter &emit, MmaOp mma) {
  if (!mma.getScaleColumns())
    return mma.emitError("the scales have no columns; run truchet-select-mma");
  FailureOr<ResolvedView> columns =
      ResolvedView::getPhysical(mma.getScaleColumns());
  if (failed(columns))
    return failure();
  TensorScales result;
  result.tiles = ScaleTiles::of(mma);
  if (getTensorColumns(mma.getScaleColumns().getType()) <
      result.tiles.getColumns())
    return mma.emitError() << "the scales need " << result.tiles.getColumns()
                           << " columns of tensor memory";
  result.columns = getTensorAddress(emit, *columns);
  result.group = getCtaGroup(mma->getParentOfType<KernelOp>());
  for (auto [scales, kMode] :
       llvm::zip_equal(mma.getScales(), std::array{kModeOfA, kModeOfB})) {
    if (std::optional<std::string> cause = findScaleObstacle(scales, kMode))
      return mma.emitError() << "tcgen05.cp cannot read scales that " << *cause;
    ResolvedView view = *ResolvedView::getLogical(scales);
    OperandAxes axes = *OperandAxes::get(view, kMode);
    Layout layout =
        view.root.getDefiningOp<SharedOp>().getLayoutAttr().getValue();
    result.sources.push_back(
        {kMode, kMode == kModeOfA ? result.tiles.ofA : result.tiles.ofB,
         layout.getMode(axes.rows), layout.getMode(axes.depth),
         getDescriptor(emit, view)});
  }
  return result;
}

void TensorScales::copy(Emitter &emit, int64_t block) const {
  for (const Source &source : sources)
    for (int64_t tile : llvm::seq(source.tiles)) {
      int64_t row = tile * ScaleTile::rows;
      int64_t bytes = source.rows(row) + source.depth(block);
      NVVM::Tcgen05CpOp::create(
          emit, NVVM::Tcgen05CpShape::SHAPE_32x128b, group,
          NVVM::Tcgen05CpMulticast::WARPX4,
          /*srcFormat=*/NVVM::Tcgen05CpSrcFormatAttr(),
          getTensorPointer(emit, getAddress(emit, source.kMode, row, block)),
          emit.add(source.descriptor, MatrixDescriptor::encodeBytes(bytes)));
    }
}

Value TensorScales::getAddress(Emitter &emit, unsigned kMode, int64_t row,
                               int64_t block) const {
  return emit.add(columns, tiles.getColumn(kMode, row, block));
}
