//===- Conversion.h - From one tile layout to another -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An element's coordinate is a number of several digits. A layout keeps each
// digit in the index of a thread or in that of a value, so a conversion is told
// by where each digit goes.
//
// An example
// ----------
//
// A warp holds 64 elements, first as pairs of neighbours and then as two rows
// of 32. Each digit is one bit here, and T4 is the bit of weight 4 in a
// thread's index:
//
// clang-format off
//
//     digit's step    1    2    4    8    16    32
//     pairs           V1   T1   T2   T4   T8    T16
//     rows            T1   T2   T4   T8   T16   V1
//
// clang-format on
//
// The law
// -------
//
// A digit that stays among the values costs nothing. One that goes from a value
// to a thread is a *pick*: each thread selects a register. One that leaves a
// lane takes a shuffle. It is a *move* if it goes to a thread, and a *gather*
// if it goes to a value. One that leaves a warp needs memory.
//
// A shuffle's sender must choose the register without knowing who asks. So a
// pick between lanes rides on a gather: in round r, the lane that wants the
// pick p asks the lane whose gathered bit is r ^ p. That one knows its own bit
// and r, and so p. The example takes two shuffles, and not four.
//
// What was rejected
// -----------------
//
// - A table of every thread's every element. It needs no digits, but the choice
//   of layouts asks for the cost of many conversions.
// - Shuffles for lanes that count in threes. They are rare, and memory serves.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LAYOUT_CONVERSION_H
#define TRUCHET_LAYOUT_CONVERSION_H

#include "truchet/Layout/TileLayout.h"

namespace truchet {

/// Where a layout keeps one digit.
struct DigitPlace {
  /// A digit is mixed if the layout cuts it where the other layout cannot.
  enum Kind { Value, Thread, Mixed } kind;
  /// What one step adds to the index of the value or of the thread.
  int64_t weight;

  bool operator==(const DigitPlace &) const = default;
};

struct Digit {
  AxisLeaf leaf;
  DigitPlace from, to;
};

/// The smallest digits into which two layouts of one shape can both be cut: the
/// last axis first, and along each axis from the smallest step up.
llvm::SmallVector<Digit> getDigits(const TileLayout &from,
                                   const TileLayout &to);

/// A conversion that keeps each element within its warp.
struct ShufflePlan {
  /// A thread selects the source's values by a digit of its own index.
  struct Pick {
    int64_t extent, threadWeight, valueWeight;
  };
  /// A bit of the sender's lane is a bit of the receiver's index.
  struct Move {
    int64_t laneBit, threadBit;
  };
  /// A bit of the sender's lane becomes a bit of the result's values.
  struct Gather {
    int64_t laneBit, valueWeight;
    /// What rides on it.
    std::optional<Pick> pick;
  };

  /// Fails if an element leaves its warp, or lanes are not told apart by bits.
  static std::optional<ShufflePlan> get(const TileLayout &from,
                                        const TileLayout &to);

  bool staysInThreads() const { return moves.empty() && gathers.empty(); }
  /// Whether it transposes matrices of 8 x 8 in the way of `movmatrix`.
  bool transposesMatrices() const;

  /// The digits that stay among the values, as offsets into the source's values
  /// and into the result's.
  AxisLeaves keptFrom, keptTo;
  llvm::SmallVector<Pick> picks;
  llvm::SmallVector<Move> moves;
  llvm::SmallVector<Gather> gathers;
};

} // namespace truchet

#endif // TRUCHET_LAYOUT_CONVERSION_H
