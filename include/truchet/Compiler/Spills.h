//===- Spills.h - ptxas's spills as remarks ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_COMPILER_SPILLS_H
#define TRUCHET_COMPILER_SPILLS_H

#include "truchet/Bundle/Bundle.h"
#include "truchet/Compiler/Ptxas.h"

namespace truchet {

/// Puts a warning among `remarks` for each entry that spills in `assembly`, in
/// place of those for an earlier assembly. It stands where `bundle` says that
/// tiles take the most registers, or else at the entry.
void remarkOnSpills(const Assembly &assembly, const bundle::Bundle &bundle,
                    std::vector<bundle::Remark> &remarks);

} // namespace truchet

#endif // TRUCHET_COMPILER_SPILLS_H
