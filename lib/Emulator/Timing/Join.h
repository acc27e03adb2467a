//===- Join.h - Turns what the PTX did into what the SASS does --*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_JOIN_H
#define TRUCHET_LIB_EMULATOR_TIMING_JOIN_H

#include "Timing/Sampler.h"

namespace truchet::emulator::timing {

/// Fills in the recording's `traces`, `lines`, `roles` and `names`. Its `code`
/// must be the SASS of the tagged PTX. Fails, saying where, if no path through
/// the SASS does what a warp did.
llvm::Error joinTraces(const Launch &launch, const Tags &tags,
                       const llvm::BitVector &chosenLandmarks,
                       const Sample &sample, Recording &recording);

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_JOIN_H
