//===- Padding.h - How long each axis of a tile becomes ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A layout gives every thread equally many elements. A row of 2880 has 360
// vectors of 16 bytes, which only 8 of 128 threads can share, so the others
// would repeat them. At 3072 each thread has three vectors of its own.
//
// Axes that ops match element for element form a class, which is padded as one.
// A reshape also matches 2880 with the 90 of 90 x 32. So each axis is a
// multiple of its class's length, and keeps that ratio.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_PADDING_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_PADDING_H

#include "truchet/Dialect/IR/View.h"

#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/MapVector.h"

namespace truchet {

/// Neighbouring axes before and after a reshape that hold the same elements.
struct ReshapeGroup {
  llvm::SmallVector<unsigned> from, to;
};
llvm::SmallVector<ReshapeGroup> getReshapeGroups(llvm::ArrayRef<int64_t> from,
                                                 llvm::ArrayRef<int64_t> to);

class Padding {
public:
  /// Each constant tile must have one use. `canMove` says whether an op may
  /// take its elements through shared memory.
  static mlir::FailureOr<Padding>
  choose(RoleOp role, llvm::function_ref<bool(mlir::Operation *)> canMove);

  auto getTiles() const { return llvm::make_first_range(tiles); }
  /// The tiles for whose sake axes are padded.
  llvm::ArrayRef<mlir::Value> getCauses() const { return causes; }
  /// The shape that the author gave `tile`.
  llvm::ArrayRef<int64_t> getShape(mlir::Value tile) const {
    return tiles.find(tile)->second.shape;
  }
  Coordinate getPaddedShape(mlir::Value tile) const;
  /// The length at which the threads have each had their turn along `axis`, as
  /// far as the padding has counted on that.
  int64_t getPeriod(mlir::Value tile, unsigned axis) const;

  /// How a tile would best be accessed.
  struct Vector {
    unsigned axis;
    int64_t elements;
    /// Of an element in global memory, or zero.
    int64_t globalBits;
  };

private:
  struct Tile {
    Coordinate shape;
    unsigned firstAxis;
  };
  struct Class {
    /// Divides the extent of each member, and is padded to a `multiple`.
    int64_t length = 0, multiple = 1;
    bool isFixed = false;
    /// Whether padding it may send a slice or a reshape through memory.
    bool isRecut = false;
    std::optional<Vector> vector;
  };

  /// Numbers the axes of all tiles.
  unsigned getAxis(mlir::Value tile, unsigned axis);
  unsigned getClass(mlir::Value tile, unsigned axis) const;
  void match(mlir::Value a, unsigned axisOfA, mlir::Value b, unsigned axisOfB);
  void match(mlir::Value a, mlir::Value b);
  void matchWithout(mlir::Value whole, unsigned axis, mlir::Value rest);
  void matchSlice(mlir::Value whole, mlir::Value part, bool canMove);
  void matchReshape(ReshapeOp op, bool canMove);
  void recut(mlir::Value a, unsigned axisOfA, mlir::Value b, unsigned axisOfB,
             bool canMove);
  void fix(mlir::Value tile);
  mlir::LogicalResult noteAccess(mlir::Value tile, mlir::Value view);
  mlir::LogicalResult collect(mlir::Operation *op, bool canMove);
  void formClasses();
  Vector getVector(mlir::Value tile) const;
  void pad(mlir::Value tile);

  llvm::MapVector<mlir::Value, Tile> tiles;
  /// By axis. Once the classes are formed, by class.
  std::vector<Class> states;
  llvm::IntEqClasses classes;
  /// Also joins the axes that are cut from one another, and so keep their
  /// extents together.
  llvm::IntEqClasses families;
  llvm::SmallVector<mlir::Value> causes;
};

/// The threads that share `tile`.
int64_t getThreadsOf(mlir::Value tile);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_PADDING_H
