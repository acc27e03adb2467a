//===- Slice.h - The part of a kernel that steers it ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Most of the emulator's time goes into data that no branch or address depends
// on. A slice is the kernel without it: arithmetic that steers nothing is gone,
// and accesses and MMAs whose data steers nothing only say what they would do.
//
// Dependences through registers are followed here. Those through shared and
// global memory are found as the slice runs (see StaleData.h), and then it is
// made anew.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_SLICE_H
#define TRUCHET_LIB_EMULATOR_TIMING_SLICE_H

#include "Ptx/Program.h"
#include "Timing/Sass.h"

#include "llvm/ADT/BitVector.h"

namespace truchet::emulator::timing {

class Slice {
public:
  /// What an instruction of the slice stands for in the whole kernel.
  struct Origin {
    static constexpr uint32_t filler = ~uint32_t(0);

    uint32_t pc = filler;
    /// The instructions that it is counted as.
    uint32_t work = 0;
  };

  /// Keeps barriers, loops, MMAs and accesses to global memory. A branch round
  /// anything else goes either way, and what it goes round counts as no work.
  /// `writers` are the stores and copies whose data is needed, by address.
  static Slice forOutlines(const Program &whole,
                           const llvm::BitVector &writers);
  /// Keeps every branch, access and landmark. Work counts as in `outlines`.
  static Slice forTraces(const Program &whole, const llvm::BitVector &writers,
                         const llvm::BitVector &landmarks,
                         const Slice &outlines);

  const Program &getProgram() const { return *program; }
  const Origin &getOrigin(const Instruction &instruction) const {
    return origins[program->getPc(instruction)];
  }
  /// Takes an address in the whole kernel.
  SassKind getKind(uint32_t pc) const { return kinds[pc]; }

private:
  class Builder;

  std::unique_ptr<Program> program;
  std::vector<Origin> origins;
  std::vector<SassKind> kinds;
  llvm::BitVector isCounted;
};

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_SLICE_H
