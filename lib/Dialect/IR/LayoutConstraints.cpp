//===- LayoutConstraints.cpp - What ops ask of layouts --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/LayoutConstraints.h"

using namespace mlir;
using namespace truchet;

double truchet::estimateTrips(Operation *op) {
  constexpr double tripsPerLoop = 16;
  // Deeper loops would drown out everything else in rounding.
  constexpr double mostTrips = 1 << 20;
  double trips = 1;
  while ((op = op->getParentOfType<LoopLikeOpInterface>()))
    trips *= tripsPerLoop;
  return std::min(trips, mostTrips);
}
