//===- Arguments.h - Names a launch's arguments -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_DRIVER_ARGUMENTS_H
#define TRUCHET_LIB_EMULATOR_DRIVER_ARGUMENTS_H

#include "Driver/Device.h"

namespace truchet::emulator {

/// Labels the memory that the launch's parameters point to, unless it has a
/// label, with the best name that is known for the parameter.
void labelArguments(Kernel &kernel, Launch &launch);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_DRIVER_ARGUMENTS_H
