//===- Collectives.h - What lanes compute together --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_TILES_COLLECTIVES_H
#define TRUCHET_LIB_CONVERSION_TILES_COLLECTIVES_H

#include "Utils/Emitter.h"

namespace truchet {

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

private:
  using Line = llvm::SmallVector<mlir::Value>;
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

/// Whether any lane has a true one among its `conditions`.
mlir::Value isAnyInWarp(Emitter &emit, llvm::ArrayRef<mlir::Value> conditions);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_TILES_COLLECTIVES_H
