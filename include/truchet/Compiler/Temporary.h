//===- Temporary.h - Names of temporary files -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_COMPILER_TEMPORARY_H
#define TRUCHET_COMPILER_TEMPORARY_H

#include "llvm/ADT/StringExtras.h"

#include <random>

namespace truchet {

/// What makes a path a temporary's. LLVM's own functions take the whole path as
/// a pattern, and so replace every % in the names of the user's folders.
inline std::string makeUniqueSuffix() {
  std::random_device entropy;
  return "." +
         llvm::utohexstr(std::uniform_int_distribution<uint64_t>()(entropy));
}

} // namespace truchet

#endif // TRUCHET_COMPILER_TEMPORARY_H
