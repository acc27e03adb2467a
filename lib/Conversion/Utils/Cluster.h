//===- Cluster.h - Reaching the other CTAs of a cluster ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_UTILS_CLUSTER_H
#define TRUCHET_LIB_CONVERSION_UTILS_CLUSTER_H

#include "Utils/Emitter.h"

namespace truchet {

/// The pointer to one of this CTA's mbarriers.
mlir::Value getOwnBarrier(Emitter &emit, mlir::Value barriers,
                          mlir::Value index);
/// The rank of the CTA that `peer` names, or null if that can only be this one.
mlir::Value getPeerRank(Emitter &emit, PeerOp peer);
/// The same place as `pointer` in a CTA of this cluster, in address space 7.
mlir::Value mapToRank(Emitter &emit, mlir::Value pointer, mlir::Value rank);
/// The same, in the even CTA of this pair.
mlir::Value mapToPairLeader(Emitter &emit, mlir::Value pointer);
/// An i16 with a bit for each CTA that differs from this one along at most one
/// of `axes`.
mlir::Value getPeerMask(Emitter &emit, KernelOp kernel,
                        llvm::ArrayRef<int64_t> axes);
/// True in the first CTA along axis 0 of the cluster.
mlir::Value isFirstInCluster(Emitter &emit, KernelOp kernel);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_UTILS_CLUSTER_H
