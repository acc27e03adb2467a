//===- LayoutConstraints.h - What ops ask of layouts ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A kernel need not say which thread holds which element of a tile. Each op
// states what it needs through this interface, and truchet-infer-layouts finds
// layouts for all the ops of a role. Layout/TileLayout.h explains the layouts
// themselves.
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
//     h = t.to(tr.f16)          t and h have one           A               1
//     u = h + h.T               h, h.T and u have one      A               1
//     x = tr.load(other)        none                       coalesced       3
//
// clang-format on
//
// The MMA fixes `s`, and everything tied to `s` follows, whether it is computed
// from `s` or, like `b`, only combined with it. A load can produce any layout,
// so its wish counts only for a tile that nothing else decides. No layout suits
// `u`, because `h.T` has A with its axes swapped. So one use is converted.
//
// The law
// -------
//
// Constraints bind the operands and results of one op. Between a tile and each
// of its uses there is a *link*, which costs nothing if both ends have the same
// layout, and is a conversion otherwise. So there is always a solution.
//
// Within an op, one layout is a function of another: the same one for
// arithmetic and for values that control flow carries, and `dropAxis`,
// `permute`, `reshape` or `extract` for the ops that rearrange. `dropAxis`
// forgets, since many layouts have the same reduction, so going backwards
// through it is only a proposal. `reshape` and `extract` can fail, and then the
// op needs another layout or goes through shared memory.
//
// Layouts spread over the dearest links first: those in loops, and those of
// large tiles and wide types. Where two layouts meet, the link between them is
// therefore the cheapest on the way from one to the other. The solver goes from
// what is most certain to what is least:
//
// 1. It spreads the fixed layouts.
// 2. Where ops offer alternatives, it searches for a set that needs no
//    conversion, and failing that takes the cheapest for each op in turn.
// 3. For the tiles that are left, largest first, it tries several layouts. It
//    spreads each, adds up what it costs in conversions, registers, sectors and
//    bank conflicts, and takes it back. The cheapest stays.
//
// Tiles that any thread can compute from scalars, such as indices and masks,
// are copied for each use beforehand, and so never conflict.
//
// What was rejected
// -----------------
//
// - Layouts that the author writes on every tile, as in CuTe and Gluon. Nearly
//   all of them follow from an MMA, and would change with the target.
//   `with_layout` remains for the few that matter.
// - A default layout for every tile, with conversions between them that later
//   passes try to remove, as in Triton. What survives then depends on the order
//   of the rewrites.
// - One pass in program order. A load learns its layout from a later use, and a
//   loop ties its last tiles to its first.
// - An exact minimum. With three layouts or more that is a multiway cut, which
//   is NP-hard, and unrolled roles have thousands of tiles.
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

  /// One way in which an op can work.
  struct Alternative {
    Layouts layouts;
    /// The instructions that it adds to the fastest way, over all of a thread's
    /// trips. Layouts that merely hold more values need not say so.
    double extraCost = 0;
    /// Writes into the IR that this way was taken, if the layouts do not show.
    std::function<void()> record = nullptr;
  };

  virtual ~LayoutConstraints() = default;

  /// `tile` must have `layout`.
  virtual void fix(mlir::Value tile, TileLayout layout) = 0;
  /// `tiles` must have the layouts of one of `alternatives`, which are in order
  /// of preference.
  virtual void choose(mlir::ValueRange tiles,
                      std::vector<Alternative> alternatives) = 0;
  /// The layout of `to` must be `forward` of that of `from`. `backward`
  /// proposes a layout for `from` that satisfies this.
  virtual void relate(mlir::Value from, mlir::Value to, Function forward,
                      Function backward) = 0;
  /// The two tiles must have one layout.
  void equate(mlir::Value first, mlir::Value second) {
    relate(first, second, /*forward=*/nullptr, /*backward=*/nullptr);
  }
  /// `tile` is loaded from or stored to `view`, which most layouts can do,
  /// though not equally fast.
  virtual void noteAccess(mlir::Value tile, mlir::Value view) = 0;
  /// `tile` is cut at multiples of `block`. A layout whose threads lie within
  /// one such block gives every thread an equal share of each part.
  virtual void noteBlock(mlir::Value tile, llvm::ArrayRef<int64_t> block) = 0;
  /// `axis` of `tile` should not be spread over several warps.
  virtual void keepInWarp(mlir::Value tile, unsigned axis) = 0;
};

/// How often `op` is taken to run, from the number of loops round it.
double estimateTrips(mlir::Operation *op);

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_LAYOUTCONSTRAINTS_H
