//===- ConversionCost.h - The cheapest way to another layout ----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Layout/Conversion.h says what shuffles can do. The rest goes through a buffer
// in shared memory, whose layout is an order of the same digits:
//
// 1. First come the digits of a vector, or of a row of `ldmatrix`.
// 2. Then come those in which the lanes that store together differ, which
//    spreads them over the banks.
// 3. Last come those in which only the lanes that load together differ. Each is
//    padded until it moves through the banks as one of the second kind does.
//
// Padding costs a few rows, and unlike a swizzle it leaves each address a sum
// of a thread's part and a constant.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_TARGET_CONVERSIONCOST_H
#define TRUCHET_TARGET_CONVERSIONCOST_H

#include "truchet/Layout/Conversion.h"

namespace truchet {

enum class ConversionWay { Registers, Shuffles, Memory };

struct ConversionCost {
  ConversionWay way;
  /// Of one thread. A trip through the banks and a barrier count as several,
  /// and what stays in a thread as none.
  int64_t instructions;
};

ConversionCost getConversionCost(const TileLayout &from, const TileLayout &to,
                                 int64_t elementBits);

/// The layout, with a mode for each axis, of the buffer to which `from` is
/// stored and from which `to` is loaded. A condition takes a byte there.
Layout getScratchLayout(const TileLayout &from, const TileLayout &to,
                        int64_t elementBits);

} // namespace truchet

#endif // TRUCHET_TARGET_CONVERSIONCOST_H
