//===- GridOps.cpp - What CTAs share --------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transfer.h"

using namespace mlir;
using namespace truchet;

LogicalResult WorkspaceOp::verify() {
  if (int64_t(getExtents().size()) !=
      llvm::count(getType().getShape(), ShapedType::kDynamic))
    return emitOpError() << "needs one operand for each run-time extent of "
                         << describeShape(getType().getShape());
  if (getType().getRank() == 0)
    return emitError() << "workspace '" << getName()
                       << "' needs at least one mode";
  for (WorkspaceOp other : (*this)->getBlock()->getOps<WorkspaceOp>())
    if (other != *this && other.getName() == getName())
      return emitError() << "two workspaces are named '" << getName() << "'";
  return success();
}

OpFoldResult WorkspaceOp::getExtent(unsigned mode) {
  ArrayRef<int64_t> shape = getType().getShape();
  if (ShapedType::isStatic(shape[mode]))
    return Builder(getContext()).getI32IntegerAttr(shape[mode]);
  return getExtents()[llvm::count(shape.take_front(mode),
                                  ShapedType::kDynamic)];
}

LogicalResult PeerOp::verify() {
  int64_t extent = (*this)->getParentOfType<KernelOp>().getCluster()[getAxis()];
  std::optional<int64_t> position = getConstantIntValue(getPosition());
  if (position && (*position < 0 || *position >= extent))
    return emitError() << "the cluster has " << extent << " CTAs along axis "
                       << getAxis() << ", so none is at " << *position;
  return success();
}

LogicalResult StripeOp::verify() {
  ViewType source = getSource().getType();
  if (!getType().isStatic() || source.getRank() != 1 ||
      source.getShape()[0] != ShapedType::getNumElements(getType().getShape()))
    return emitError() << "stripes for a tile of shape "
                       << describeShape(getType().getShape())
                       << " need a view of one mode and as many elements, not "
                       << describeShape(source.getShape());
  if (getType() != source.withShape(getType().getShape()) ||
      !llvm::is_contained({Space::Global, Space::Shared}, source.getSpace()))
    return emitError() << "only global and shared memory can be striped, and "
                          "the elements keep their type";
  return success();
}

/// Checks that one thread can apply `kind` to an element of `type`.
static LogicalResult verifyAtomic(Operation *op, AtomicKind kind, Type type) {
  bool isWord = type.isInteger(32) || type.isInteger(64);
  bool isWideFloat = type.isF32() || type.isF64();
  if (isWord || (kind == AtomicKind::Exchange && isWideFloat) ||
      (kind == AtomicKind::Add &&
       (isWideFloat || type.isF16() || type.isBF16())))
    return success();
  return op->emitError() << "there is no atomic " << stringifyEnum(kind)
                         << " of " << type << "; it takes i32 or i64"
                         << (kind == AtomicKind::Add ? ", or a float of 16 "
                                                       "bits or more"
                                                     : "");
}

LogicalResult AtomicOp::verify() {
  ViewType type = getDestination().getType();
  if (!llvm::is_contained({Space::Global, Space::Shared}, type.getSpace()))
    return emitError() << "atomics work on global and shared memory, not on "
                       << stringifySpace(type.getSpace()) << " memory";
  if (failed(verifyTransfer(*this, getValue().getType(), type)))
    return failure();
  return verifyAtomic(*this, getKind(), type.getElementType());
}

SmallVector<Access> AtomicOp::getAccesses() {
  Access access{getDestination(), /*writes=*/true, Engine::Threads};
  access.order = getOrder();
  if (getOld().use_empty() && getKind() != AtomicKind::Exchange)
    access.reduction = getKind();
  return {access};
}

void AtomicOp::constrainLayouts(LayoutConstraints &constraints) {
  constrainTransfer(constraints, getValue(), getDestination());
  if (isa<TensorType>(getOld().getType()))
    constraints.equate(getValue(), getOld());
}

LogicalResult WaitCountOp::verify() {
  ViewType type = getCounter().getType();
  if (type.getRank() != 0 || !type.getElementType().isInteger(32))
    return emitError() << "a counter is one element of i32, not " << type;
  return verifyViews(*this);
}

SmallVector<Access> WaitCountOp::getAccesses() {
  Access access{getCounter(), /*writes=*/false, Engine::Threads};
  access.order = MemoryOrder::Acquire;
  return {access};
}
