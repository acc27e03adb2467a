//===- RingOps.cpp - Handing over between roles ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/View.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace truchet;

/// The type of a whole buffer that has a mode to spare for stages, or null.
static ViewType getStagedType(Value buffer) {
  if (!isWholeBuffer(buffer))
    return {};
  auto type = cast<ViewType>(buffer.getType());
  return type.getRank() > (type.getSpace() == Space::Tensor ? 2 : 0)
             ? type
             : ViewType();
}

LogicalResult RingOp::verify() {
  for (Value buffer : getBuffers()) {
    ViewType type = getStagedType(buffer);
    if (!type)
      return emitError() << "ring '" << getName()
                         << "' needs whole buffers, with a mode for the stages";
    std::string name = ResolvedView::getLogical(buffer)->getName();
    if (type.getShape()[0] != int64_t(getStages() * getCopies()))
      return emitError() << "ring '" << getName() << "' has "
                         << getStages() * getCopies()
                         << " stages, so the shape of '" << name
                         << "' must start with that, unlike "
                         << describeShape(type.getShape());
    for (Operation *user : buffer.getUsers())
      if (user != *this && !isa<FieldOp, OverlayOp>(user))
        return user->emitError()
               << "'" << name << "' belongs to ring '" << getName()
               << "', and can be reached only through a stage of it";
  }
  return success();
}

/// Whether `number` counts a role's copies, from the first or from the last.
static bool countsCopies(Value number, RoleOp role) {
  if (auto mirror = number.getDefiningOp<arith::SubIOp>())
    return getConstantIntValue(mirror.getLhs()) == role.getCopies() - 1 &&
           mirror.getRhs().getDefiningOp<CopyIdOp>();
  return number.getDefiningOp<CopyIdOp>();
}

LogicalResult AcquireOp::verify() {
  auto ring = getRing().getDefiningOp<RingOp>();
  if (!ring)
    return emitError() << "a ring cannot be chosen or carried by control flow";
  if (getHolder() >= ring.getHolders())
    return emitError() << "ring '" << ring.getName() << "' has "
                       << ring.getHolders() << " holders, so none is number "
                       << int64_t(getHolder());
  auto role = (*this)->getParentOfType<RoleOp>();
  if (getCopy() && countsCopies(getCopy(), role)) {
    if (role.getCopies() == ring.getCopies())
      return success();
    return emitError() << "role '" << role.getName() << "' has "
                       << role.getCopies() << " replicas, but ring '"
                       << ring.getName() << "' has " << ring.getCopies();
  }
  std::optional<int64_t> copy =
      getCopy() ? getConstantIntValue(getCopy()) : std::nullopt;
  if (getCopy() ? !copy || uint64_t(*copy) >= ring.getCopies()
                : ring.getCopies() > 1)
    return emitError() << "ring '" << ring.getName() << "' has "
                       << ring.getCopies()
                       << " replicas; pick one by a constant below that, or by "
                          "the number of the role's own replica, counted from "
                          "either end";
  return success();
}

LogicalResult FieldOp::inferReturnTypes(MLIRContext *,
                                        std::optional<Location> location,
                                        Adaptor op,
                                        SmallVectorImpl<Type> &types) {
  ViewType type = getStagedType(op.getSource());
  if (!type)
    return emitOptionalError(location, "a field is taken from a whole buffer");
  types.push_back(type.withShape(type.getShape().drop_front()));
  return success();
}

LogicalResult ReleaseOp::verify() {
  Operation *loop = (*this)->getParentOp();
  if (getLag() != 0 &&
      (!isa<scf::ForOp, scf::WhileOp>(loop) ||
       (*this)->getParentRegion() != &loop->getRegions().back()))
    return emitError()
           << "a lag counts the iterations of a loop, so this release "
              "must be directly inside a run-time loop";
  return success();
}
