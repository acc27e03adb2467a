//===- RemarkCollector.h - Keeps the remarks of passes ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMPILER_REMARKCOLLECTOR_H
#define TRUCHET_LIB_COMPILER_REMARKCOLLECTOR_H

#include "truchet/Bundle/Bundle.h"

#include "mlir/IR/MLIRContext.h"

namespace truchet {

/// Appends the FILE:LINE:COL of the calls that led to `location`, innermost
/// first.
void appendCallers(mlir::Location location, std::vector<std::string> &callers);

/// While it lives, appends the remarks that passes state in `context` to
/// `remarks`. One that an unrolled loop repeats is kept once.
class RemarkCollector {
public:
  RemarkCollector(mlir::MLIRContext *context,
                  std::vector<bundle::Remark> &remarks);
  RemarkCollector(const RemarkCollector &) = delete;
  RemarkCollector &operator=(const RemarkCollector &) = delete;
  ~RemarkCollector();

private:
  mlir::MLIRContext *context;
};

} // namespace truchet

#endif // TRUCHET_LIB_COMPILER_REMARKCOLLECTOR_H
