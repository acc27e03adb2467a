//===- Lifetimes.h - When storage is in use ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A role's ops are numbered in the order in which they are written, and a
// lifetime is a range of those numbers. What is made outside a loop or a
// branch, and used within it, lives through all of it.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_LIFETIMES_H
#define TRUCHET_DIALECT_ANALYSIS_LIFETIMES_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// Both ends count.
struct Lifetime {
  int64_t first, last;

  bool overlaps(Lifetime other) const {
    return first <= other.last && other.first <= last;
  }
};

class Timeline {
public:
  explicit Timeline(RoleOp role);

  /// Of `op` and the ops within it.
  Lifetime getSpan(mlir::Operation *op) const { return spans.at(op); }
  /// From the first to the last of `users`, for storage whose contents are new
  /// each time that `home` runs. Requires a user.
  Lifetime getLifetime(mlir::Block *home,
                       llvm::ArrayRef<mlir::Operation *> users) const;

private:
  llvm::DenseMap<mlir::Operation *, Lifetime> spans;
};

/// A range of memory in which buffers whose lifetimes are apart share room.
class LifetimePacker {
public:
  /// Takes the lowest room that is free throughout `lifetime`, unless that
  /// would end beyond `limit`.
  std::optional<int64_t> place(int64_t size, int64_t alignment,
                               Lifetime lifetime, int64_t limit);
  int64_t getSize() const { return end; }
  /// What the buffers would take side by side.
  int64_t getTotal() const { return total; }

private:
  struct Room {
    int64_t begin, end;
    Lifetime lifetime;
  };
  /// By their beginnings.
  llvm::SmallVector<Room> rooms;
  int64_t end = 0;
  int64_t total = 0;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_LIFETIMES_H
