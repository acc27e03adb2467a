//===- OrderingAnalysis.h - What program order needs ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Program order holds by itself only for a thread's own ordinary accesses. Any
// other access is ordered before a later one in up to three steps:
//
//     earlier access        wait            fence                barrier
//     by the threads        -               if later is async    always
//     by an MMA             its group       -                    between
//     warpgroups by a TMA store        its group       - unless later is TMA by
//     a TMA load         its mbarrier    -                    to reuse the
//     mbarrier
//
// The analysis tracks, at each point of a role, the accesses that still lack
// some of these steps, over every path: back edges and zero-trip loops too.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_ORDERINGANALYSIS_H
#define TRUCHET_DIALECT_ANALYSIS_ORDERINGANALYSIS_H

#include "truchet/Dialect/Analysis/Convergence.h"
#include "truchet/Dialect/Analysis/RingUses.h"

#include "llvm/ADT/MapVector.h"

#include <map>

namespace truchet {

/// What must come just before one op, in this order. Each has its reason.
struct Ordering {
  struct Wait {
    int64_t pending;
    std::string reason;
  };
  std::map<Queue, Wait> waits;
  /// Loads into shared memory that signal no mbarrier yet.
  llvm::SmallMapVector<mlir::Operation *, std::string, 1> loads;
  std::map<Space, std::string> fences;
  std::optional<std::string> barrier;
  /// The threads that meet at the barrier.
  Group group = Group::Role;
};

/// The role itself stands for the end of its body.
using Orderings =
    llvm::MapVector<mlir::Operation *, Ordering,
                    llvm::DenseMap<mlir::Operation *, unsigned>,
                    std::vector<std::pair<mlir::Operation *, Ordering>>>;

mlir::FailureOr<Orderings> findOrderings(RoleOp role, const RingUses &rings,
                                         const Convergence &convergence);

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_ORDERINGANALYSIS_H
