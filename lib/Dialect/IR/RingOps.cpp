//===- RingOps.cpp - Handing over between roles ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/Ops.h"

using namespace mlir;
using namespace truchet;

LogicalResult RingOp::verify() {
  for (Value buffer : getBuffers()) {
    auto shared = buffer.getDefiningOp<SharedOp>();
    if (!shared)
      return emitError() << "ring '" << getName()
                         << "' needs whole buffers, not views of them";
    if (shared.getType().getRank() == 0 ||
        shared.getType().getShape()[0] != int64_t(getStages()))
      return emitError() << "ring '" << getName() << "' has " << getStages()
                         << " stages, so the shape of '" << shared.getName()
                         << "' must start with that, unlike "
                         << describeShape(shared.getType().getShape());
    for (Operation *user : buffer.getUsers())
      if (user != *this && !isa<FieldOp>(user))
        return user->emitError()
               << "'" << shared.getName() << "' belongs to ring '" << getName()
               << "', and can be reached only through a stage of it";
  }
  return success();
}

LogicalResult AcquireOp::verify() {
  auto ring = getRing().getDefiningOp<RingOp>();
  if (!ring)
    return emitError() << "a ring cannot be chosen or carried by control flow";
  if (getHolder() >= ring.getHolders())
    return emitError() << "ring '" << ring.getName() << "' has "
                       << ring.getHolders() << " holders, so none is number "
                       << int64_t(getHolder());
  return success();
}

LogicalResult FieldOp::inferReturnTypes(MLIRContext *,
                                        std::optional<Location> location,
                                        Adaptor op,
                                        SmallVectorImpl<Type> &types) {
  auto buffer = op.getSource().getDefiningOp<SharedOp>();
  if (!buffer || buffer.getType().getRank() == 0)
    return emitOptionalError(location, "a field is taken from a whole buffer");
  types.push_back(
      buffer.getType().withShape(buffer.getType().getShape().drop_front()));
  return success();
}

LogicalResult ReleaseOp::verify() {
  if (getLag() != 0 && !isa<scf::ForOp>((*this)->getParentOp()))
    return emitError() << "a lag counts the trips of a loop, so this release "
                          "must be directly inside a run-time 'for' loop";
  return success();
}
