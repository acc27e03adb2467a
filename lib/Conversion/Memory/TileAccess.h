//===- TileAccess.h - Where a thread loads and stores -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_TILEACCESS_H
#define TRUCHET_LIB_CONVERSION_MEMORY_TILEACCESS_H

#include "Utils/Emitter.h"
#include "truchet/Layout/Swizzle.h"

namespace truchet {

/// A load or a store, with its tile's layout composed with its view's. An
/// element lies at the view's origin, plus a position that depends on the
/// thread, plus a constant that depends on the register. A scalar is one
/// register that no thread moves.
struct TileAccess {
  /// Reports at `op`, one of those that `getLoadsAndStores` gives, if the
  /// layouts do not compose.
  static mlir::FailureOr<TileAccess> get(mlir::Operation *op);
  /// One side of an op that moves data in `layout`, or a scalar without one.
  static mlir::FailureOr<TileAccess> get(mlir::Operation *op, mlir::Value view,
                                         std::optional<TileLayout> layout);

  bool isStore() const { return mlir::isa<WriteOpInterface>(op); }
  bool givesResult() const { return !op->use_empty(); }
  AtomicOp getAtomic() const { return mlir::dyn_cast<AtomicOp>(op); }
  bool isPadded() const {
    return layout && layout->getShape() != llvm::ArrayRef(extents);
  }
  bool isShared() const {
    return view.root.getType().getSpace() == Space::Shared;
  }
  mlir::Type getElementType() const {
    return view.root.getType().getElementType();
  }
  int64_t getElementBits() const {
    return view.root.getType().getElementBits();
  }
  int64_t getBytes(int64_t elements) const {
    return view.root.getType().getBytes(elements);
  }
  int64_t getElementsIn(int64_t bytes) const {
    return view.root.getType().getElementsIn(bytes);
  }
  /// A number of bytes that divides the address of a shared view's origin, or
  /// zero if that may lie inside a byte.
  int64_t getSharedAlignment() const;

  /// The registers of the tile that indexes the view, if any.
  llvm::SmallVector<mlir::Value> getIndices(Emitter &emit) const;
  /// Whether `index` is within a static extent of the mode that it picks from.
  mlir::Value isInExtent(Emitter &emit, mlir::Value index) const;
  /// The registers that a store writes.
  llvm::SmallVector<mlir::Value> getStored(Emitter &emit) const;
  /// Erases the op. `loaded` are the registers of a load's result.
  void replace(Emitter &emit, mlir::ValueRange loaded) const;

  mlir::Operation *op;
  ResolvedView view;
  /// Absent for a scalar.
  std::optional<TileLayout> layout;
  /// From a thread's index to its position.
  AxisLeaves threads;
  /// The position of each register. Where a tile indexes the view, one more
  /// coordinate says which of that tile's registers holds the index.
  llvm::SmallVector<Coordinate> registers;
  /// The view's shape, which a padded tile exceeds.
  Coordinate extents;
  /// If set, whether this thread moves anything.
  mlir::Value guard;
};

/// The loads, stores, atomics and waits for a count of `kernel`, in global and
/// shared memory.
llvm::SmallVector<mlir::Operation *> getLoadsAndStores(KernelOp kernel);

/// Whether one thread of those that hold the same elements is this one.
mlir::Value isFirstReplica(Emitter &emit, const TileLayout &layout);

/// Forms the swizzled addresses of a shared view, so that most differ from
/// another by a constant. With `r` the run-time part of an offset, `c` the
/// constant part and P the swizzle's period:
///
///     Sw(r + c) = Sw(r + c % P) + c - c % P
///     Sw(r + c) = Sw(r) ^ Sw(c)               if r and c share no bit
class SharedAddresses {
public:
  /// `threads` gives each thread's offset, in elements.
  SharedAddresses(Emitter &emit, const TileAccess &access,
                  llvm::ArrayRef<AxisLeaf> threads);

  /// The pointer to the element that lies `offset` further.
  mlir::Value getPointer(int64_t offset);
  /// The same, for an offset of which a part is a run-time i32.
  mlir::Value getPointer(mlir::Value variable, int64_t offset);

private:
  mlir::Value applySwizzle(mlir::Value offset);
  mlir::Value makePointer(mlir::Value swizzled);

  Emitter &emit;
  Swizzle swizzle;
  ViewType type;
  mlir::Value bufferAddress, threadBytes;
  /// Of the CTA that has the buffer, if that is another.
  mlir::Value rank;
  /// The bits below the period that `threadBytes` may have.
  int64_t threadBits = 0;
  /// By what is added before the swizzle, and what is XORed after it.
  llvm::DenseMap<std::pair<int64_t, int64_t>, mlir::Value> pointers;
};

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_TILEACCESS_H
