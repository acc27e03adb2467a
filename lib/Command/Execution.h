//===- Execution.h - Runs an input on a device ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMMAND_EXECUTION_H
#define TRUCHET_LIB_COMMAND_EXECUTION_H

#include "Input.h"
#include "truchet/Runtime/Device.h"

namespace truchet::command {

/// Copies the arguments to the device, runs the compiled input, and copies the
/// tensors back. Bare PTX gets its launch recorded as the bundle's one step.
llvm::Error execute(Input &input, runtime::Device &device,
                    const llvm::opt::ArgList &options);

/// Reads --sms, --seed, --resident and --order.
llvm::Error readSchedule(const llvm::opt::ArgList &options,
                         emulator::Options &settings);

} // namespace truchet::command

#endif // TRUCHET_LIB_COMMAND_EXECUTION_H
