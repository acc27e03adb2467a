//===- LayoutConstraints.h - What ops ask of layouts ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A kernel need not say which thread holds which element of a tile. Each op
// states what it needs through this interface, and truchet-infer-layouts finds
// layouts that satisfy all the ops of a role. Layout/TileLayout.h explains the
// layouts themselves.
//
// An example
// ----------
//
// Part of a softmax, in a warpgroup. The last column is the step of the solver,
// listed below, in which the tile gets its layout.
//
// clang-format off
//
//     source                    constraint                 layout          step
//     s = tr.mma(q, k.T)        the accumulator's layout   A               1
//     b = tr.load(bias)         none                       A               1
//     t = s + b                 s, b and t have one        A               1
//     m = t.max(axis=1)         t's without axis 1         A.dropAxis(1)   1
//     x = tr.load(other)        none                       coalesced       4
//
// clang-format on
//
// The MMA fixes `s`, and everything tied to `s` follows, whether it is computed
// from `s` or, like `b`, only combined with it. A load can produce any layout,
// so its wish counts only for a tile that nothing else decides.
//
// The law
// -------
//
// Only an op that combines elements, such as a reduction or an MMA, moves any
// from one thread to another.
//
// So the layout of a result is a function of its operand's layout: the same
// one for arithmetic and for values that control flow carries, and `dropAxis`,
// `permute`, `reshape` or `extract` for the ops that rearrange. Such a function
// can forget, since many layouts have the same reduction. Going forwards is
// therefore exact, and going backwards is a proposal. The solver goes from what
// is most certain to what is least:
//
// 1. It assigns the fixed layouts, and all that follows from each.
// 2. Where an op offers alternatives, it searches for a set that agrees.
// 3. A free tile from which a decided one is derived is worked back from that.
// 4. The remaining tiles, largest first, get the layout that suits their loads
//    and stores.
//
// If a tile would need two layouts, the error names both and the ops that they
// come from. Tiles that any thread can compute from scalars, such as indices
// and masks, are copied for each use beforehand, and so never conflict.
//
// What was rejected
// -----------------
//
// - Layouts that the author writes on every tile, as in CuTe and Gluon. Nearly
//   all of them follow from an MMA, and would change with the target.
//   `with_layout` remains for the few that matter.
// - A default layout for every tile, with conversions between them that later
//   passes try to remove, as in Triton. A conversion that survives goes through
//   shared memory, and nothing in the source shows it.
// - One pass in program order. A load learns its layout from a later use, and a
//   loop ties its last tiles to its first.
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
