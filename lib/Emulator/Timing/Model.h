//===- Model.h - Predicts a launch's time -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_MODEL_H
#define TRUCHET_LIB_EMULATOR_TIMING_MODEL_H

#include "Timing/Recording.h"
#include "truchet/Emulator/Profile.h"

namespace truchet::emulator::timing {

/// Refuses an unknown GPU, and a trace whose warps wait for each other.
LaunchProfile predict(const Recording &recording,
                      const ProfileOptions &options);

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_MODEL_H
