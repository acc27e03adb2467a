//===- Cluster.cpp - Reaching the other CTAs of a cluster -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Utils/Cluster.h"

using namespace mlir;
using namespace truchet;

Value truchet::getOwnBarrier(Emitter &emit, Value barriers, Value index) {
  int64_t offset = barriers.getDefiningOp<BarriersOp>().getOffset().value_or(0);
  return emit.getSharedPointer(
      emit.add(emit.add(SharedBaseOp::create(emit), offset),
               emit.mul(index, mbarrierBytes)));
}

Value truchet::mapToRank(Emitter &emit, Value pointer, Value rank) {
  auto type = emit.getType<LLVM::LLVMPointerType>(
      static_cast<unsigned>(NVVM::NVVMMemorySpace::SharedCluster));
  return NVVM::MapaOp::create(emit, type, pointer, rank);
}

Value truchet::mapToPairLeader(Emitter &emit, Value pointer) {
  Value rank = NVVM::ClusterId::create(emit, emit.getI32Type());
  return mapToRank(emit, pointer, emit.mul(emit.div(rank, 2), 2));
}

Value truchet::getPeerRank(Emitter &emit, PeerOp peer) {
  std::array<int64_t, 3> cluster =
      peer->getParentOfType<KernelOp>().getCluster();
  if (cluster[peer.getAxis()] == 1)
    return {};
  Value rank = emit.constant(0);
  for (unsigned axis : llvm::reverse(llvm::seq(3u)))
    rank =
        emit.add(emit.mul(rank, cluster[axis]),
                 axis == peer.getAxis()
                     ? peer.getPosition()
                     : emit.rem(BlockIdOp::create(emit, axis), cluster[axis]));
  return rank;
}

Value truchet::getPeerMask(Emitter &emit, KernelOp kernel,
                           ArrayRef<int64_t> axes) {
  std::array<int64_t, 3> cluster = kernel.getCluster();
  Value mask = emit.constant(0);
  for (int64_t axis : axes) {
    Value firstRank = emit.constant(0);
    int64_t line = 0, stride = 1;
    for (auto [each, extent] : llvm::enumerate(cluster)) {
      if (int64_t(each) == axis)
        for (int64_t peer : llvm::seq(extent))
          line |= int64_t(1) << peer * stride;
      else
        firstRank = emit.add(
            firstRank,
            emit.mul(emit.rem(BlockIdOp::create(emit, each), extent), stride));
      stride *= extent;
    }
    mask = emit.createOrFold<arith::OrIOp>(
        emit.createOrFold<arith::ShLIOp>(emit.constant(line), firstRank), mask);
  }
  return emit.resize(mask, 16);
}

Value truchet::isFirstInCluster(Emitter &emit, KernelOp kernel) {
  return emit.equals(
      emit.rem(BlockIdOp::create(emit, 0), kernel.getCluster()[0]), 0);
}
