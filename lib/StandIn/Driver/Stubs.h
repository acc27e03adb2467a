//===- Stubs.h - Every name in cuda.h ---------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_STANDIN_DRIVER_STUBS_H
#define TRUCHET_LIB_STANDIN_DRIVER_STUBS_H

#include "llvm/ADT/StringRef.h"

namespace truchet::stand_in {

/// The address of the call with this symbol, or null if cuda.h has none.
void *findSymbol(llvm::StringRef symbol);

} // namespace truchet::stand_in

#endif // TRUCHET_LIB_STANDIN_DRIVER_STUBS_H
