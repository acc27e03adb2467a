//===- Prediction.h - Sets an emulator up to predict ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_PROFILE_PREDICTION_H
#define TRUCHET_PROFILE_PREDICTION_H

#include "truchet/Compiler/Ptxas.h"
#include "truchet/Emulator/Emulator.h"

namespace truchet::profile {

/// The error lists the GPUs that the model has.
llvm::Expected<const emulator::ModelledGpu &> findGpu(llvm::StringRef name);

/// One of the model's GPUs that runs code for `arch`: the one that a word of
/// `deviceName` names, or else the first.
llvm::Expected<const emulator::ModelledGpu &>
chooseGpu(llvm::StringRef arch, llvm::StringRef deviceName = "");

/// With `showsProgress`, a long launch says on standard error how far it is.
emulator::ProfileOptions getProfileOptions(llvm::StringRef gpu, Toolkit toolkit,
                                           bool showsProgress);

/// Those of an emulator of `gpu` that predicts each launch's time, and drops
/// what a kernel prints.
emulator::Options getPredictionOptions(const emulator::ModelledGpu &gpu,
                                       Toolkit toolkit, bool showsProgress);

} // namespace truchet::profile

#endif // TRUCHET_PROFILE_PREDICTION_H
