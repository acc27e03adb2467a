//===- Entry.h - The signature of a kernel's entry --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// truchet-lower-kernel builds the entry, and the launch description tells the
// runtime how to call it. Both take the name and the parameters from here.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_CONVERSION_ENTRY_H
#define TRUCHET_CONVERSION_ENTRY_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// The values that one `.param` supplies: a scalar argument of the kernel, or
/// the equal results of address, dim, stride, tensor_map or resident_clusters
/// ops.
using EntryParameter = llvm::SmallVector<mlir::Value, 2>;

/// The scalars, and then what the kernel's ops ask of the host, in their order.
llvm::SmallVector<EntryParameter> getEntryParameters(KernelOp kernel);

/// The kernel's name, made a PTX identifier that nothing else has.
std::string getEntryName(KernelOp kernel);

} // namespace truchet

#endif // TRUCHET_CONVERSION_ENTRY_H
