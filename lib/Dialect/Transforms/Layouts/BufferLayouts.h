//===- BufferLayouts.h - The layouts that a buffer could have ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// TMA and the MMAs both want a buffer cut into strips as wide as its swizzle,
// with the rows of a strip one after another. TMA cannot transpose, so it
// decides which axis runs along a strip; an MMA can take either, but prefers K.
//
// That leaves the width open. Tiles get their layouts as if each buffer had the
// widest, but may count on a narrower one at a price. truchet-choose-swizzles
// then takes the width that suits the tiles' accesses.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_BUFFERLAYOUTS_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_BUFFERLAYOUTS_H

#include "truchet/Dialect/Analysis/AccessCost.h"

namespace truchet {

/// One access to a shared buffer.
struct BufferUse {
  bool isMma() const { return mlir::isa<MmaOp>(op); }
  bool isTma() const {
    return engine == Engine::TmaLoad || engine == Engine::TmaStore;
  }

  mlir::Operation *op;
  Engine engine;
  mlir::Value storage;
  ResolvedView view;
  /// The buffer's axis that the use would like to be contiguous.
  std::optional<unsigned> axis;
  /// What one instruction of an MMA takes of the axis that is not K.
  int64_t blockExtent = 0;
};

using BufferUses = llvm::DenseMap<mlir::Value, llvm::SmallVector<BufferUse, 0>>;
BufferUses collectBufferUses(KernelOp kernel);

struct BufferLayout {
  void applyTo(SharedOp buffer) const;

  Layout layout;
  /// The widths of its swizzle and of its strips, in bytes.
  int64_t swizzle, stripBytes;
};

/// The layouts that suit the copies and the MMAs among `uses`. The first has
/// the widest swizzle, and the last composes with the most layouts of tiles.
mlir::FailureOr<std::vector<BufferLayout>>
listBufferLayouts(SharedOp buffer, llvm::ArrayRef<BufferUse> uses);

/// The buffers that have no layouts yet, while tiles get theirs.
class OpenBuffers {
public:
  /// Gives each the first layout that it could have.
  mlir::LogicalResult layOutForNow(KernelOp kernel);
  /// Takes those away again.
  void reopen();
  /// Where the elements of `view` would lie in the last layout that its buffer
  /// could have, if that is one of these.
  std::optional<Placement> getFallback(mlir::Value view) const;

private:
  struct Open {
    mlir::IntegerAttr statedSwizzle;
    BufferLayout fallback;
  };
  llvm::DenseMap<mlir::Operation *, Open> buffers;
};

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_BUFFERLAYOUTS_H
