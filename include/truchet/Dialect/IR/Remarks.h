//===- Remarks.h - Stating costly decisions ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A pass states each costly decision at the line that caused it, and says what
// would cure it. The remarks go through MLIR's remark engine, so `truchet-opt
// --remarks-filter=truchet` prints them. A compilation keeps them in its
// bundle.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_REMARKS_H
#define TRUCHET_DIALECT_IR_REMARKS_H

#include "mlir/IR/Location.h"

namespace truchet {

inline constexpr llvm::StringLiteral remarkCategory = "truchet";

/// States a decision for `truchet report`. Scripts select remarks by `kind`, so
/// it is public, and docs/reports.md lists each.
void addRemark(mlir::Location location, llvm::StringRef kind,
               const llvm::Twine &message);

/// States a decision that is so costly that the author is also warned of it.
void addWarningRemark(mlir::Location location, llvm::StringRef kind,
                      const llvm::Twine &message);

/// Names `other` in a message that stands at `here`: "line 12", or in another
/// file "line 12 of masks.py".
std::string describeLine(mlir::Location other, mlir::Location here);

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_REMARKS_H
