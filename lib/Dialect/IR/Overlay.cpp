//===- Overlay.cpp - Buffers that share storage ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/Overlay.h"

#include "truchet/Dialect/IR/TensorMemory.h"
#include "truchet/Target/Atoms.h"

using namespace mlir;
using namespace truchet;

OverlayOp truchet::findOverlay(Value buffer) {
  for (Operation *user : buffer.getUsers())
    if (auto op = dyn_cast<OverlayOp>(user); op && op.getBuffer() == buffer)
      return op;
  return {};
}

RingOp truchet::findRing(Value buffer) {
  for (Operation *user : buffer.getUsers())
    if (auto ring = dyn_cast<RingOp>(user))
      return ring;
  return {};
}

int64_t truchet::getExtent(Value buffer, bool staged) {
  auto type = cast<ViewType>(buffer.getType());
  if (auto columns = buffer.getDefiningOp<TensorMemoryOp>())
    return columns.getColumns() / (staged ? type.getShape()[0] : 1);
  auto shared = buffer.getDefiningOp<SharedOp>();
  int64_t elements =
      ShapedType::getNumElements(type.getShape().drop_front(staged));
  if (LayoutAttr given = shared.getLayoutAttr()) {
    Layout layout = given.getValue();
    if (staged)
      layout = Layout::fromModes(ArrayRef(layout.getModes()).drop_front());
    elements = layout.cosize();
  }
  // A swizzle moves an element anywhere that the bits it changes can reach.
  auto [bits, base, shift] = getSwizzleOf(shared);
  int reach = bits == 0 ? 0 : base + bits + std::max(-shift, 0);
  return llvm::alignTo(type.getBytes(elements), int64_t(1) << reach);
}

Swizzle truchet::getSwizzleOf(SharedOp buffer) {
  ArrayRef<int64_t> pattern = buffer.getPattern();
  if (pattern.empty())
    return getByteSwizzle(buffer.getSwizzle().value_or(0));
  return llvm::cantFail(Swizzle::get(pattern[0], pattern[1], pattern[2]));
}

int64_t truchet::getSharedAlignment(int64_t swizzle) {
  return std::max<int64_t>(tmaSharedAlignment, swizzle * sharedAtomRows);
}

static int64_t getOwnAlignment(Value buffer) {
  return getSharedAlignment(
      buffer.getDefiningOp<SharedOp>().getSwizzle().value_or(0));
}

int64_t truchet::getCommonAlignment(SharedOp base) {
  int64_t alignment = getOwnAlignment(base);
  for (Operation *user : base->getUsers())
    if (auto op = dyn_cast<OverlayOp>(user))
      alignment = std::max(alignment, getOwnAlignment(op.getBuffer()));
  return alignment;
}

static std::string getBufferName(Value buffer) {
  return ResolvedView::getLogical(buffer)->getName();
}

LogicalResult truchet::verifyFits(OverlayOp op) {
  int64_t size = getExtent(op.getBuffer(), op.getStaged());
  int64_t room = getExtent(op.getBase(), op.getStaged());
  if (int64_t(op.getOffset()) <= room - size)
    return success();
  return op.emitError() << "'" << getBufferName(op.getBuffer()) << "' takes "
                        << size
                        << (isInTensorMemory(op.getBase()) ? " columns"
                                                           : " bytes")
                        << " from offset " << op.getOffset() << ", but "
                        << (op.getStaged() ? "a stage of '" : "'")
                        << getBufferName(op.getBase()) << "' has only " << room;
}

LogicalResult OverlayOp::verify() {
  for (Value each : getOperands())
    if (!isWholeBuffer(each))
      return emitError() << "an overlay lies over a whole buffer; give an "
                            "offset instead of a slice";
  ViewType type = getBuffer().getType(), base = getBase().getType();
  std::string name = getBufferName(getBuffer());
  if (type.getSpace() != base.getSpace())
    return emitError() << "'" << name << "' and '" << getBufferName(getBase())
                       << "' are in different kinds of memory";
  if (OverlayOp lower = findOverlay(getBase()))
    return emitError() << "'" << getBufferName(getBase())
                       << "' is itself an overlay; lay '" << name << "' over '"
                       << getBufferName(lower.getBase()) << "'";
  auto columns = getBuffer().getDefiningOp<TensorMemoryOp>();
  if (findOverlay(getBuffer()) != *this || (columns && columns.getColumn()))
    return emitError() << "'" << name << "' has been given two places";
  if (getStaged() &&
      (std::min(type.getRank(), base.getRank()) < (columns ? 3 : 2) ||
       type.getShape()[0] != base.getShape()[0]))
    return emitError() << "to lie over '" << getBufferName(getBase())
                       << "' stage by stage, '" << name
                       << "' needs as many stages, and both need tiles in "
                          "them, but their shapes are "
                       << describeShape(base.getShape()) << " and "
                       << describeShape(type.getShape());
  if (columns)
    return verifyFits(*this);
  int64_t alignment = getOwnAlignment(getBuffer());
  if (getOffset() % alignment != 0)
    return emitError() << "'" << name << "' must start at a multiple of "
                       << alignment << " bytes, not at " << getOffset();
  return success();
}
