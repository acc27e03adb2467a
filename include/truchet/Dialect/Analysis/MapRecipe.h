//===- MapRecipe.h - How the host builds a tensor map -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_MAPRECIPE_H
#define TRUCHET_DIALECT_ANALYSIS_MAPRECIPE_H

#include "truchet/Bundle/Bundle.h"

#include "mlir/IR/BuiltinAttributes.h"

namespace truchet {

/// The `recipe` of a `truchet.tensor_map`. It holds expressions rather than
/// values, because the lowerings that follow would rewrite those for the
/// device.
struct MapRecipe {
  /// An expression that must be zero, and what a launch is told otherwise.
  struct Condition {
    bundle::Expression remainder;
    std::string message;
  };

  static MapRecipe get(mlir::DictionaryAttr attribute);
  mlir::DictionaryAttr getAttribute(mlir::MLIRContext *context) const;

  /// As in bundle::TensorMap.
  std::vector<bundle::Expression> extents, strides;
  std::vector<Condition> conditions;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_MAPRECIPE_H
