//===- TmaPlan.h - The boxes of a TMA copy ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// One instruction fills a dense run of shared memory from a box of the tensor,
// first dimension fastest. So the box is read off the shared layout: its
// leaves, smallest stride first, for as long as they stay dense and the map has
// a dimension for them. Every remaining leaf multiplies the number of
// instructions.
//
// In the plain plan each leaf of the box opens a new axis of the tensor. Where
// that leaves many pieces, an axis is divided among several dimensions.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_TMAPLAN_H
#define TRUCHET_LIB_CONVERSION_MEMORY_TMAPLAN_H

#include "Memory/TmaMap.h"

namespace truchet {

/// A leaf of a copy, with its steps in the tensor and in shared memory.
struct JointLeaf {
  AxisLeaf global;
  int64_t sharedStep;
};

/// What a copy asks of TMA.
struct TmaRequest {
  static llvm::Expected<TmaRequest> forCopy(CopyOp copy, ResolvedView global,
                                            const ResolvedView &shared);
  static llvm::Expected<TmaRequest> forPrefetch(ResolvedView global);

  /// The type whose elements the steps in shared memory count.
  ViewType getSharedType() const;

  /// Null for a prefetch.
  CopyOp copy;
  ResolvedView global;
  /// With the smallest step in shared memory first.
  llvm::SmallVector<JointLeaf> leaves;
  std::string buffer;
  int64_t swizzle = 0;
  /// Divides the offset in elements at which the copy starts in the buffer.
  int64_t sharedDivisor = 0;
  /// The CTAs that share the fetching.
  int64_t peers = 1;
  bool isStore = false;
  /// Whether each run of 4-bit elements takes as many bytes in shared memory.
  bool hasGaps = false;
};

/// One way to make a copy, with one map.
struct Transfer {
  int64_t getCount() const { return getSize(globalRepeats); }

  /// The dimensions that one instruction runs along, fastest first.
  AxisLeaves box;
  /// What leads from one instruction to the next.
  AxisLeaves globalRepeats, sharedRepeats;
  /// What leads from one CTA's share of a multicast to the next.
  JointLeaf share = {{1, 0, 0}, 0};
  TmaMap map;
};

struct TmaPlan {
  static llvm::Expected<TmaPlan> get(const TmaRequest &request);

  Transfer transfer;
  /// For a tile that an edge cuts, if `transfer` cannot clip it.
  std::optional<Transfer> atEdge;
  /// If more instructions are needed than an author would expect: the cause and
  /// the cure.
  std::string splitReason;
};

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_TMAPLAN_H
