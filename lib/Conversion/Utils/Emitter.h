//===- Emitter.h - What the lowerings emit alike ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_UTILS_EMITTER_H
#define TRUCHET_LIB_CONVERSION_UTILS_EMITTER_H

#include "truchet/Dialect/IR/View.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

namespace truchet {

/// A builder placed before one op, with shorthands for index arithmetic. They
/// fold what is constant.
class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  explicit Emitter(mlir::Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op) {}
  /// Builds where `builder` does, and tells its listener.
  Emitter(mlir::Location location, const mlir::OpBuilder &builder)
      : ImplicitLocOpBuilder(location, builder) {}

  /// An i32, or an integer of `type`.
  mlir::Value constant(int64_t value, mlir::Type type = {});
  /// Each takes a value or a constant on the right.
  mlir::Value add(mlir::Value a, mlir::Value b);
  mlir::Value add(mlir::Value a, int64_t b);
  mlir::Value mul(mlir::Value a, int64_t b);
  /// These take `a` to be unsigned.
  mlir::Value div(mlir::Value a, int64_t b);
  mlir::Value rem(mlir::Value a, int64_t b);
  mlir::Value equals(mlir::Value a, int64_t b);
  mlir::Value below(mlir::Value a, mlir::Value b);
  /// The offset in bytes of an element of `type`, from its offset in elements.
  mlir::Value getBytes(mlir::Value elements, ViewType type);
  /// The same for `count` steps of `step` elements. A step may be part of a
  /// byte.
  mlir::Value getBytes(mlir::Value count, mlir::Value step, ViewType type);
  /// The conjunction of two conditions.
  mlir::Value both(mlir::Value a, mlir::Value b);

  /// This thread's index among those that share tiles here.
  mlir::Value getThread();
  /// Where `leaves` lead from a run-time i32 index: one i32 for each of `rank`
  /// axes. The last leaf keeps counting beyond its extent.
  llvm::SmallVector<mlir::Value> evaluate(llvm::ArrayRef<AxisLeaf> leaves,
                                          mlir::Value index, unsigned rank);
  /// The sum of a view's offsets, as one i32 for each axis of its positions.
  llvm::SmallVector<mlir::Value> getOrigin(const ResolvedView &view);
  /// The pointer, in address space 3, to an i32 address in the shared window.
  mlir::Value getSharedPointer(mlir::Value address);
  /// A pointer moved by a constant, which ends up inside the instruction.
  mlir::Value advance(mlir::Value pointer, int64_t bytes);

  /// Emits what `body` builds under a condition.
  void when(mlir::Value condition, llvm::function_ref<void()> body);
  /// Inline assembly with side effects, for what no nvvm op does soundly.
  llvm::SmallVector<mlir::Value> assembly(llvm::StringRef text,
                                          llvm::StringRef constraints,
                                          mlir::TypeRange results,
                                          mlir::ValueRange operands);
  /// Assembly that updates `registers` in place, and reads `inputs`.
  llvm::SmallVector<mlir::Value> updateInPlace(llvm::StringRef text,
                                               mlir::ValueRange registers,
                                               mlir::ValueRange inputs);
  /// Packs elements of up to 32 bits into i32 words, the first lowest.
  llvm::SmallVector<mlir::Value> packWords(mlir::ValueRange elements);
  llvm::SmallVector<mlir::Value> unpackWords(mlir::ValueRange words,
                                             mlir::Type elementType);
  /// The same bits, as a scalar of another type.
  mlir::Value bitcast(mlir::Value value, mlir::Type type);
  /// An integer cut, or extended with zeros, to `bits`.
  mlir::Value resize(mlir::Value value, unsigned bits);
  /// The i64 with a run-time low word and a constant high one.
  mlir::Value joinWords(mlir::Value low, uint32_t high);
  /// Two scalars as a vector, and one of them again.
  mlir::Value makePair(mlir::Value low, mlir::Value high);
  mlir::Value getHalf(mlir::Value pair, unsigned index);
};

/// The state space of a pointer, as PTX spells it.
llvm::StringRef getSpaceName(mlir::Value pointer);
/// The inline-assembly constraint for a register of `type`.
llvm::StringRef getRegisterConstraint(mlir::Type type);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_UTILS_EMITTER_H
