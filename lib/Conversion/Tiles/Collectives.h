//===- Collectives.h - What lanes compute together --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_TILES_COLLECTIVES_H
#define TRUCHET_LIB_CONVERSION_TILES_COLLECTIVES_H

#include "Utils/Emitter.h"

namespace truchet {

/// A factor of an axis: `extent` values of a thread, or two lanes.
struct Level {
  int64_t step, extent;
  /// The bit that tells the lanes apart, or zero.
  int64_t laneBit;
};

/// The elements that a thread holds of a tile, sorted into lines along one
/// axis. That axis must lie within a warp.
class Lines {
public:
  Lines(Emitter &emit, TileLayout layout, unsigned axis,
        llvm::ArrayRef<mlir::Value> elements);

  /// These give one element for each line, in all the lanes that share it.
  llvm::SmallVector<mlir::Value> reduce(Reduction kind, const Target &target);
  llvm::SmallVector<mlir::Value> pick(int64_t index);
  /// The running sums, in the order of the tile's values.
  llvm::SmallVector<mlir::Value> accumulate();

  using Line = llvm::SmallVector<mlir::Value>;
  llvm::MutableArrayRef<Line> getLines() { return lines; }
  /// Those of all the lines, in the order of the tile's values.
  llvm::SmallVector<mlir::Value> getElements() const;
  /// The factors of the axis, from the smallest step up.
  llvm::SmallVector<Level> getLevels() const;

private:
  mlir::Value vote(Reduction kind, mlir::Value condition);
  void accumulate(Line &line);

  Emitter &emit;
  TileLayout layout;
  unsigned axis;
  int64_t laneBits;
  /// The elements of a line lie so many values apart.
  int64_t stride = 1;
  llvm::SmallVector<Line> lines;
};

/// What `value` is in another lane. The bits of `kept` come from this lane's
/// index.
mlir::Value shuffle(Emitter &emit, mlir::Value value, mlir::NVVM::ShflKind kind,
                    int64_t lane, int64_t kept = 0);

/// The bits of `mask` in this lane's index.
mlir::Value getLaneBits(Emitter &emit, int64_t mask);

/// Whether any lane has a true one among its `conditions`.
mlir::Value isAnyInWarp(Emitter &emit, llvm::ArrayRef<mlir::Value> conditions);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_TILES_COLLECTIVES_H
