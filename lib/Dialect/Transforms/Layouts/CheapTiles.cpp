//===- CheapTiles.cpp - Tiles that any thread can compute -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CheapTiles.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace truchet;

static bool isTile(Value value) { return isa<TensorType>(value.getType()); }

/// Copies the ops that compute `tile`. Tiles that must share its layout are
/// copied once.
static Value rebuild(OpBuilder &builder, Value tile, IRMapping &copies) {
  if (!isTile(tile) || copies.contains(tile))
    return copies.lookupOrDefault(tile);
  Operation *op = tile.getDefiningOp();
  IRMapping separate;
  IRMapping &operands = isa<TileLayoutOpInterface>(op) ? separate : copies;
  for (Value operand : op->getOperands())
    rebuild(builder, operand, operands);
  Operation *copy = builder.clone(*op, operands);
  // Folding has taken the line of a constant, which an error may have to name.
  if (isa<UnknownLoc>(copy->getLoc()))
    copy->setLoc(builder.getInsertionPoint()->getLoc());
  copies.map(op->getResults(), copy->getResults());
  return copies.lookup(tile);
}

void truchet::rebuildCheapTiles(KernelOp kernel) {
  SetVector<Operation *> cheap;
  auto isCheap = [&](Value value) {
    return cheap.contains(value.getDefiningOp());
  };
  // Each rearrangement copies its operands anew, which could grow
  // exponentially.
  constexpr int64_t maxRearrangements = 256;
  DenseMap<Operation *, int64_t> rearrangements;
  auto staysSmall = [&](Operation *op) {
    int64_t most = 0;
    for (Value operand : op->getOperands())
      most = std::max(most, rearrangements.lookup(operand.getDefiningOp()));
    rearrangements[op] = isa<TileLayoutOpInterface>(op) ? 2 * most + 1 : most;
    return rearrangements[op] <= maxRearrangements;
  };
  SmallVector<OpOperand *> uses;
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op->getNumResults() != 0 && llvm::all_of(op->getResults(), isTile) &&
        op->getNumRegions() == 0 && isPure(op) &&
        !op->hasTrait<CrossesLanes>() && !isa<PackOp>(op) &&
        llvm::all_of(op->getOperands(),
                     [&](Value operand) {
                       return !isTile(operand) || isCheap(operand);
                     }) &&
        staysSmall(op)) {
      cheap.insert(op);
      return;
    }
    for (OpOperand &use : op->getOpOperands())
      if (isCheap(use.get()))
        uses.push_back(&use);
  });
  for (OpOperand *use : uses) {
    OpBuilder builder(use->getOwner());
    IRMapping copies;
    use->set(rebuild(builder, use->get(), copies));
  }
  for (Operation *op : llvm::reverse(cheap))
    op->erase();
}

/// Whether `tile` follows from scalars alone.
static bool isComputed(Value tile) {
  SetVector<Value> sources;
  sources.insert(tile);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (!op || op->getNumRegions() != 0 || !isPure(op) || isa<PackOp>(op))
      return false;
    sources.insert_range(llvm::make_filter_range(op->getOperands(), isTile));
  }
  return true;
}

LogicalResult truchet::rebuildInWarps(KernelOp kernel) {
  WalkResult result = kernel.walk([](Operation *op) -> WalkResult {
    auto scope = op->getParentOfType<EachWarpOp>();
    for (OpOperand &use : op->getOpOperands()) {
      Value tile = use.get();
      if (!scope || !isTile(tile) ||
          scope.getRegion().isAncestor(tile.getParentRegion()))
        continue;
      if (!isComputed(tile)) {
        InFlightDiagnostic error =
            op->emitError()
            << "one warp cannot use a tile that is spread over its role; store "
               "it in shared memory, and load this warp's part";
        error.attachNote(tile.getLoc()) << "the tile is made here";
        return error;
      }
      OpBuilder builder(op);
      IRMapping copies;
      use.set(rebuild(builder, tile, copies));
    }
    return success();
  });
  return failure(result.wasInterrupted());
}
