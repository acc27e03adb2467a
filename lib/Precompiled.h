//===- Precompiled.h - The headers that are compiled once -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A file that includes MLIR takes about a second to compile with these, and ten
// times as long without.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_PRECOMPILED_H
#define TRUCHET_LIB_PRECOMPILED_H

#include "truchet/Dialect/IR/Ops.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/DialectConversion.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#endif // TRUCHET_LIB_PRECOMPILED_H
