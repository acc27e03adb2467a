//===- LaunchDescription.h - What the runtime is told -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMPILER_LAUNCHDESCRIPTION_H
#define TRUCHET_LIB_COMPILER_LAUNCHDESCRIPTION_H

#include "truchet/Bundle/Bundle.h"
#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

std::vector<bundle::Parameter> describeParameters(KernelOp kernel);

// Each of these reads what a stage of the pipeline leaves and the next removes.

/// After preparation: the grid and the requirements. Reports what the host
/// cannot compute.
mlir::LogicalResult describeHostCode(KernelOp kernel, bundle::Bundle &bundle,
                                     bundle::LaunchStep &launch);

/// After scheduling: roles, buffers, barriers and inserted waits.
void describeSchedule(KernelOp kernel, bundle::Bundle &bundle,
                      bundle::LaunchStep &launch);

/// After lowering: the entry and its arguments.
void describeEntry(KernelOp kernel, bundle::Bundle &bundle,
                   bundle::LaunchStep &launch);

} // namespace truchet

#endif // TRUCHET_LIB_COMPILER_LAUNCHDESCRIPTION_H
