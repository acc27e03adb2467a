//===- Strides.h - Where a tensor's axes lie in memory ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_STRIDES_H
#define TRUCHET_DIALECT_ANALYSIS_STRIDES_H

#include "truchet/Dialect/IR/View.h"

namespace truchet {

/// The i32 extent of an axis of a global view.
mlir::Value buildExtent(mlir::ImplicitLocOpBuilder &builder,
                        const ResolvedView &view, unsigned axis);

/// The leaves of an axis, with i64 steps that count elements of memory. Only a
/// restride can give an axis more than one.
llvm::SmallVector<RunTimeLeaf, 2>
buildLeaves(mlir::ImplicitLocOpBuilder &builder, const ResolvedView &view,
            unsigned axis);

/// The i64 offset in elements of an i32 `position` along an axis.
mlir::Value buildOffset(mlir::ImplicitLocOpBuilder &builder,
                        const ResolvedView &view, unsigned axis,
                        mlir::Value position);

/// Whether the strides let the modes of `restride` merge into one run.
mlir::Value buildMergeCondition(mlir::ImplicitLocOpBuilder &builder,
                                const ResolvedView &view,
                                const ResolvedView::Restride &restride);

/// The leaves of an axis as its restride has them, or none without one.
llvm::SmallVector<RunTimeLeaf, 2> getGivenLeaves(const ResolvedView &view,
                                                 unsigned axis);

/// A number known to divide an integer.
int64_t getKnownDivisor(mlir::Value value);
/// A number known to divide the step of one of `buildLeaves`.
int64_t getStrideDivisor(const ResolvedView &view, unsigned axis,
                         unsigned leaf = 0);

/// A place to build arithmetic that is only to be read, and never run.
class Sketch {
public:
  explicit Sketch(mlir::Location location)
      : builder(location, location.getContext()) {
    builder.setInsertionPointToEnd(&block);
  }

  mlir::ImplicitLocOpBuilder builder;

private:
  mlir::Block block;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_STRIDES_H
