//===- GatherOps.cpp - Rows that data chooses -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transfer.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

LogicalResult TakeOp::inferReturnTypes(MLIRContext *,
                                       std::optional<Location> location,
                                       Adaptor op,
                                       SmallVectorImpl<Type> &types) {
  auto source = dyn_cast<ViewType>(op.getSource().getType());
  auto indices = dyn_cast<RankedTensorType>(op.getIndices().getType());
  if (!source || !indices || source.getRank() == 0 ||
      !llvm::is_contained({Space::Global, Space::Shared}, source.getSpace()))
    return emitOptionalError(
        location, "a tile can index only a mode of global or shared memory");
  SmallVector<int64_t> shape(indices.getShape());
  llvm::append_range(shape, source.getShape().drop_front());
  types.push_back(source.withShape(shape));
  return success();
}

static TileLayout getIndexLayout(TileLayout layout, size_t rank) {
  while (layout.getShape().size() > rank)
    layout = layout.dropAxis(layout.getShape().size() - 1);
  return layout;
}

void truchet::constrainIndices(LayoutConstraints &constraints, Value tile,
                               TakeOp take) {
  size_t rank = take.getIndices().getType().getRank();
  ArrayRef<int64_t> rest = take.getType().getShape().drop_front(rank);
  if (rest.empty())
    return constraints.equate(tile, take.getIndices());
  constraints.relate(
      tile, take.getIndices(),
      [=](const TileLayout &layout) {
        return std::optional(getIndexLayout(layout, rank));
      },
      [=](TileLayout layout) {
        for (int64_t extent : rest)
          layout = layout.insertAxis(layout.getShape().size(), extent);
        return std::optional(layout);
      });
}

TileLayout truchet::getGatherLayout(GatherOp op) {
  ViewType type = op.getSource().getType();
  int64_t rows = type.getShape()[0],
          vector = maxVectorBytes / type.getElementBytes();
  int64_t vectors = type.getShape()[1] / vector;
  int64_t threads = getScopeWarps(op) * threadsPerWarp;
  int64_t across = std::gcd(threads, vectors),
          down = std::gcd(threads / across, rows);
  return {type.getShape(),
          {{across, vector, 1}, {down, 1, 0}, {threads / across / down, 0, 0}},
          {{vector, 1, 1},
           {vectors / across, across * vector, 1},
           {rows / down, down, 0}}};
}

LogicalResult GatherOp::verify() {
  ViewType type = getSource().getType();
  if (failed(verifyTransfer(*this, type, getDestination().getType())))
    return failure();
  auto take = getSource().getDefiningOp<TakeOp>();
  if (!take || type.getRank() != 2 ||
      take.getIndices().getType().getRank() != 1 ||
      type.getShape()[1] * type.getElementBytes() % maxVectorBytes != 0 ||
      getDestination().getDefiningOp<TakeOp>())
    return emitError()
           << "a gather copies the rows that a tile of one axis names, each a "
              "multiple of "
           << maxVectorBytes
           << " bytes, to a plain view; load the tile and store it instead";
  return success();
}

SmallVector<Access> GatherOp::getAccesses() {
  return {{getSource(), /*writes=*/false, Engine::Gather},
          {getDestination(), /*writes=*/true, Engine::Gather}};
}

void GatherOp::constrainLayouts(LayoutConstraints &constraints) {
  constraints.fix(getSource().getDefiningOp<TakeOp>().getIndices(),
                  getIndexLayout(getGatherLayout(*this), 1));
}
