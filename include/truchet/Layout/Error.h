//===- Error.h - Errors that show their values ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LAYOUT_ERROR_H
#define TRUCHET_LAYOUT_ERROR_H

#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

namespace truchet {

/// An error whose message is `llvm::formatv(format, values...)`.
template <typename... Values>
llvm::Error makeLayoutError(const char *format, const Values &...values) {
  return llvm::createStringError(llvm::formatv(format, values...).str());
}

inline llvm::Error makeOverflowError() {
  return llvm::createStringError("the result overflows 64 bits");
}

} // namespace truchet

#endif // TRUCHET_LAYOUT_ERROR_H
