//===- AccessSites.h - Every access of a role -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_ACCESSSITES_H
#define TRUCHET_DIALECT_ANALYSIS_ACCESSSITES_H

#include "truchet/Dialect/Analysis/Footprint.h"

namespace truchet {

/// One access of one op.
struct Site {
  bool signalsMbarrier() const {
    return getInfo(engine).completion == Completion::Mbarrier;
  }

  mlir::Operation *op;
  Engine engine;
  bool writes;
  /// Registers count as the accumulator space: both are private to a thread.
  Space space;
  Footprint footprint;
  mlir::Value stage;
  std::string name;
  MemoryOrder order = MemoryOrder::Relaxed;
  std::optional<AtomicKind> reduction;
  /// Null for registers.
  mlir::Value view;
};

/// Those that its ops state, and the writes to registers that an MMA may hold.
llvm::SmallVector<Site, 0> collectSites(RoleOp role);

/// The queue in which an asynchronous access is waited for, if any.
std::optional<Queue> getQueue(const Site &site);
/// Whether a wait for `queue` covers `site`.
bool isCoveredBy(const Site &site, Queue queue);
/// What `op` moves, if it is a plain load or store; otherwise null.
mlir::Value getTransferred(mlir::Operation *op);
/// Such as "the MMA at line 12 reads 'ring.a'".
std::string describe(const Site &site);

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_ACCESSSITES_H
