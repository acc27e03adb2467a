//===- TensorScales.h - The scales of a tcgen05.mma -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MMA_TENSORSCALES_H
#define TRUCHET_LIB_CONVERSION_MMA_TENSORSCALES_H

#include "Utils/Emitter.h"
#include "truchet/Dialect/Analysis/MmaScales.h"

namespace truchet {

/// Moves the scales of one MMA from shared to tensor memory.
class TensorScales {
public:
  /// Emits the addresses that all the copies start from.
  static mlir::FailureOr<TensorScales> get(Emitter &emit, MmaOp mma);

  /// Copies the tiles of both operands that start at scale `block` along K.
  void copy(Emitter &emit, int64_t block) const;
  /// In tensor memory, of the tile with scale `block` of a row of A or a column
  /// of B.
  mlir::Value getAddress(Emitter &emit, unsigned kMode, int64_t row,
                         int64_t block) const;

private:
  struct Source {
    unsigned kMode;
    int64_t tiles;
    /// The buffer's modes.
    Layout rows, depth;
    /// That of the first tile.
    mlir::Value descriptor;
  };

  ScaleTiles tiles = {};
  llvm::SmallVector<Source, 2> sources;
  mlir::Value columns;
  mlir::NVVM::CTAGroupKind group = {};
};

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MMA_TENSORSCALES_H
