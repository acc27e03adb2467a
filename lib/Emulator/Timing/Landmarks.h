//===- Landmarks.h - What the PTX and the SASS have in common ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// ptxas unrolls, rotates, merges and reorders, so the blocks of the SASS are
// not those of the PTX. Some instructions can still be recognized in both, and
// those are the landmarks.
//
//   Anchors       Barriers, bulk copies and asynchronous MMAs. ptxas runs each
//                 exactly as often as the PTX does.
//   Accesses      Loads and stores, which ptxas at times merges or hoists.
//   Arithmetic    One instruction for each block that has neither.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_LANDMARKS_H
#define TRUCHET_LIB_EMULATOR_TIMING_LANDMARKS_H

#include "Timing/Sass.h"
#include "Timing/Tags.h"

#include "llvm/ADT/BitVector.h"

namespace truchet::emulator::timing {

/// The kind of SASS instruction that stands for an anchor, an access or a
/// fence. `Compute` for all else.
SassKind getSassKind(const Statement &statement);
bool isAnchor(SassKind kind);
/// The address that a `bra` goes to.
std::optional<uint32_t> getBranchTarget(const Instruction &instruction);

/// A PTX landmark and a SASS one may be matched if they have the same symbol.
using Symbol = uint32_t;
constexpr Symbol noSymbol = 0;

/// What it costs a match of the two to leave a landmark out.
using Penalty = uint64_t;
constexpr Penalty forbidden = Penalty(1) << 32;

struct Landmark {
  Symbol symbol = noSymbol;
  Penalty ifUnmatched = 0;
  bool isAnchor = false;
};

struct Landmarks {
  /// By the address of the PTX instruction, and by the index of the SASS one.
  std::vector<Landmark> ptx, sass;
};

/// The PTX instructions that may be landmarks, by address.
llvm::BitVector chooseLandmarks(const Program &program, const Tags &tags,
                                llvm::ArrayRef<SassInstruction> code);

/// Gives symbols to those of the `chosen` that `ran`, and to the SASS. ptxas
/// drops the barriers of a CTA that `hasOneWarp`.
Landmarks pairLandmarks(const Program &program, const Tags &tags,
                        llvm::ArrayRef<SassInstruction> code,
                        const llvm::BitVector &chosen,
                        const llvm::BitVector &ran, bool hasOneWarp);

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_LANDMARKS_H
