//===- PassOrder.h - Refusing a wrong order of passes -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The IR does not show everything that has been done to it: a kernel that needs
// no wait looks like one whose waits were never placed. So a kernel lists the
// passes that it has been through, in its attribute `truchet.passes`.
//
// A kernel that has been through the pipeline's first pass is being compiled,
// and every constraint holds for it. Any other is a fragment, on which a test
// or a reader may try any pass. If that leaves out one without which the code
// would be wrong, the kernel is marked `truchet.skipped`. It can still be
// printed, but it never becomes code.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMPILER_PASSORDER_H
#define TRUCHET_LIB_COMPILER_PASSORDER_H

#include "truchet/Dialect/IR/Ops.h"

#include "mlir/Pass/PassInstrumentation.h"

namespace truchet {

/// One pass must precede some others. Passes go by their flags, less the prefix
/// `truchet-`.
struct OrderConstraint {
  enum class Need : uint8_t {
    /// The pass must run.
    Always,
    /// It may be left out, but may not come late.
    Optional,
    /// It runs several times, and must run again whenever it has work.
    Repeated,
    /// If it has work and is left out, the code is wrong and nothing fails. So
    /// it is asked of a fragment as well.
    Critical,
    /// It is critical, but even a compilation needs it only if it has work.
    Occasional
  };

  llvm::StringRef earlier;
  std::vector<llvm::StringRef> later;
  /// Follows "because".
  llvm::StringRef reason;
  Need need = Need::Always;
  /// Of a repeated, a critical or an occasional pass.
  bool (*hasWork)(KernelOp) = nullptr;
};

struct PassOrder {
  /// The passes that start and end a compilation.
  llvm::StringRef first, last;
  std::vector<OrderConstraint> constraints;
  /// Passes outside the pipeline, and the ones that they count as.
  llvm::StringMap<llvm::StringRef> substitutes;
};

/// Fails each pass that would break `order`, which must outlive the result.
std::unique_ptr<mlir::PassInstrumentation>
createOrderChecker(const PassOrder &order);

} // namespace truchet

#endif // TRUCHET_LIB_COMPILER_PASSORDER_H
