//===- TensorCore.h - What tcgen05's operations share -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_TENSORCORE_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_TENSORCORE_H

#include "Instructions/SharedMatrix.h"
#include "Machine/TensorMemory.h"

namespace truchet::emulator {

/// A CTA of the warp's pair, or with a group of one the warp's own.
inline Cta &getMember(const Warp &warp, unsigned groupSize, unsigned index) {
  return warp.cluster.ctas[warp.cta.rank / groupSize * groupSize + index];
}

SharedMatrix getTensorOperand(Cta &cta, uint64_t descriptor,
                              ElementFormat format, bool isTransposed,
                              unsigned chunksPerRow = 2);

/// These stop the cluster and return false.
bool refuseOperand(const Site &site, const llvm::Twine &message,
                   const llvm::Twine &cure = "");
bool refuseAsNotModelled(const Site &site, const llvm::Twine &feature);
/// Likewise, unless the descriptor is valid.
bool checkMatrixDescriptor(const Site &site, uint64_t descriptor);

/// Queues an operation for each lane. `issue` fills it in, tells the observers,
/// and returns whether it is valid.
void issueEach(
    Warp &warp, const Instruction &instruction, LaneMask lanes,
    unsigned groupSize,
    llvm::function_ref<bool(TensorOperation &, unsigned lane)> issue);

void performCopy(const TensorOperation &operation);
/// Performs the first operation, and those after it that make one product with
/// it. Returns their number.
unsigned performMmas(const std::deque<TensorOperation> &operations);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_TENSORCORE_H
