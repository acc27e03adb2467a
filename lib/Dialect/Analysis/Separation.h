//===- Separation.h - Proofs that accesses lie apart ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Footprint.h tells apart positions that differ by a constant. This takes on
// the others, such as `i` and `n + i` in a loop up to n, the trips of a loop
// with a run-time step, or `(rank + 1) % 4` and `(rank + 2) % 4`.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_ANALYSIS_SEPARATION_H
#define TRUCHET_LIB_DIALECT_ANALYSIS_SEPARATION_H

#include "truchet/Dialect/Analysis/Convergence.h"
#include "truchet/Dialect/Analysis/Footprint.h"
#include "truchet/Dialect/Analysis/IntegerFacts.h"

namespace truchet {

class Separation {
public:
  /// It attempts a number of proofs that is proportional to `numAccesses`.
  Separation(KernelOp kernel, const Convergence &convergence,
             size_t numAccesses);

  /// Marks the ranges whose starts the threads may disagree on.
  void markVarying(Footprint &footprint) const;
  /// `loop` is as for `Footprint::mayOverlap`. Answers are remembered by the
  /// footprints' addresses.
  bool provesApart(const Footprint &earlier, const Footprint &later,
                   mlir::Operation *loop);

private:
  bool varies(mlir::Value value) const;
  bool provesApart(const Footprint::Range &earlier,
                   const Footprint::Range &later, mlir::Operation *loop);

  KernelOp kernel;
  const Convergence &convergence;
  /// Those of the requirements, once they are needed.
  std::optional<IntegerFacts> required;
  size_t proofsLeft;
  using Question =
      std::tuple<const Footprint *, const Footprint *, mlir::Operation *>;
  llvm::DenseMap<Question, bool> answers;
};

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_ANALYSIS_SEPARATION_H
