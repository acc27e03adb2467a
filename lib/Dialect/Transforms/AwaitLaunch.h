//===- AwaitLaunch.h - Wait for the previous launch -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_AWAITLAUNCH_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_AWAITLAUNCH_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// Does what truchet-await-launch does. A second call changes nothing.
void awaitPreviousLaunch(KernelOp kernel);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_AWAITLAUNCH_H
