//===- Execution.h - Runs an input on a device ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMMAND_EXECUTION_H
#define TRUCHET_LIB_COMMAND_EXECUTION_H

#include "Input.h"
#include "truchet/Bundle/Stamps.h"
#include "truchet/Profile/Profile.h"
#include "truchet/Runtime/Device.h"

namespace truchet::command {

/// Copies the arguments to the device, runs the compiled input, and copies the
/// tensors back. Bare PTX gets its launch recorded as the bundle's one step.
llvm::Error execute(Input &input, runtime::Device &device,
                    const llvm::opt::ArgList &options);

/// As `execute`, for an emulator, which then needs no copy of a tensor.
llvm::Error executeInPlace(Input &input, runtime::Device &device,
                           const llvm::opt::ArgList &options);

/// Runs a bundle that was compiled with stamps, several times.
llvm::Expected<profile::Profile>
executeStamped(Input &input, bundle::StampPlan plan, runtime::Device &device,
               const llvm::opt::ArgList &options);

/// The GPU that --gpu names, or else the first that runs code for `arch`.
llvm::Expected<const emulator::ModelledGpu &>
readGpu(const llvm::opt::ArgList &options, llvm::StringRef arch);

/// Reads --sms, --seed, --resident and --order.
llvm::Error readSchedule(const llvm::opt::ArgList &options,
                         emulator::Options &settings);

} // namespace truchet::command

#endif // TRUCHET_LIB_COMMAND_EXECUTION_H
