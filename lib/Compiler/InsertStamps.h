//===- InsertStamps.h - Reads the clock round each wait ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMPILER_INSERTSTAMPS_H
#define TRUCHET_LIB_COMPILER_INSERTSTAMPS_H

#include "truchet/Bundle/Stamps.h"
#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// Appends the argument with the buffer's address. Workspaces are numbered
/// after the arguments, so this comes before any launch is described.
void addStampArgument(KernelOp kernel);

/// Stamps a kernel that has that argument and is scheduled, so that it has all
/// its waits and keeps the schedule that it has without stamps.
void insertStamps(KernelOp kernel, bundle::StampPlan &plan);

} // namespace truchet

#endif // TRUCHET_LIB_COMPILER_INSERTSTAMPS_H
