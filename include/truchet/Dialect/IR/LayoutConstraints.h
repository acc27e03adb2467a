//===- LayoutConstraints.h - What ops ask of layouts ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_LAYOUTCONSTRAINTS_H
#define TRUCHET_DIALECT_IR_LAYOUTCONSTRAINTS_H

#include "truchet/Dialect/IR/TileLayout.h"

namespace truchet {

/// Receives the constraints of one op at a time, from TileLayoutOpInterface.
class LayoutConstraints {
public:
  using Function = std::function<std::optional<TileLayout>(const TileLayout &)>;
  using Layouts = std::vector<TileLayout>;
  virtual ~LayoutConstraints() = default;

  /// `tile` must have `layout`.
  virtual void fix(mlir::Value tile, TileLayout layout) = 0;
  /// `tiles` must have the layouts of one of `alternatives`, which are in order
  /// of preference.
  virtual void choose(mlir::ValueRange tiles,
                      std::vector<Layouts> alternatives) = 0;
  /// The layout of `to` must be `forward` of that of `from`. `backward`, if
  /// given, proposes a layout for `from` that satisfies this.
  virtual void relate(mlir::Value from, mlir::Value to, Function forward,
                      Function backward) = 0;
  /// The two tiles must have one layout.
  void equate(mlir::Value first, mlir::Value second) {
    auto same = [](const TileLayout &layout) { return std::optional(layout); };
    relate(first, second, same, same);
  }
  /// `tile` is loaded from or stored to `view`, which any layout can do, though
  /// not equally fast.
  virtual void noteAccess(mlir::Value tile, mlir::Value view) = 0;
  /// `axis` of `tile` should not be spread over several warps.
  virtual void keepInWarp(mlir::Value tile, unsigned axis) = 0;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_LAYOUTCONSTRAINTS_H
