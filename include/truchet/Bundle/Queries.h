//===- Queries.h - Questions about a bundle ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_BUNDLE_QUERIES_H
#define TRUCHET_BUNDLE_QUERIES_H

#include "truchet/Bundle/Bundle.h"

#include "llvm/Support/Error.h"

namespace truchet::bundle {

/// The workspace that a tensor's index names, or null.
const Workspace *findWorkspace(const Bundle &bundle, unsigned index);
/// Of the parameter or workspace that a valid index names.
llvm::StringRef getName(const Bundle &bundle, unsigned index);

/// Spells an expression as Python would, such as "a.shape[1] * 2".
std::string format(const Expression &expression, const Bundle &bundle);

/// Checks every index and count, so that the runtime may rely on them.
llvm::Error verify(const Bundle &bundle);

} // namespace truchet::bundle

#endif // TRUCHET_BUNDLE_QUERIES_H
