//===- Actors.cpp - Who takes part in an op -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/Actors.h"

#include "truchet/Dialect/IR/View.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace truchet;

static constexpr llvm::StringLiteral electorateAttr = "by";

static bool isTile(Value value) { return isa<TensorType>(value.getType()); }

Group truchet::getParticipants(Operation *op) {
  if (auto copy = dyn_cast<CopyOp>(op))
    return copy.getBarriers() ? Group::Thread : Group::Role;
  if (op->hasTrait<TakesRole>())
    return Group::Role;
  bool movesTile =
      isa<AccessOpInterface>(op) &&
      llvm::any_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                   isTile);
  if (movesTile || op->hasTrait<CrossesLanes>() || isa<EachWarpOp>(op))
    return Group::Warp;
  return op->hasTrait<OrdersItsGroup>() ? getElectorate(op) : Group::Thread;
}

Group truchet::getElectorate(Operation *op) {
  return llvm::TypeSwitch<Operation *, Group>(op)
      .Case([](WriteOpInterface write) {
        bool own = isTile(write.getValue()) || write.getPerThread();
        return own ? Group::Thread : getScope(write);
      })
      .Case([](PrintOp print) {
        if (llvm::any_of(print.getValues(), isTile))
          return Group::Thread;
        auto chosen = print->getAttrOfType<GroupAttr>(electorateAttr);
        return chosen ? chosen.getValue() : getScope(print);
      })
      .Case([](WaitCountOp wait) { return getScope(wait); })
      .Case([](ArriveOp arrive) { return arrive.getGroup(); })
      .Case([](AccessOpInterface accessor) {
        auto isElected = [](const Access &access) {
          return getInfo(access.engine).issuer == Issuer::Elected;
        };
        return llvm::any_of(accessor.getAccesses(), isElected) ? Group::Role
                                                               : Group::Thread;
      })
      .Default(op->hasTrait<IssuedOnce>() ? Group::Role : Group::Thread);
}

void truchet::setElectorate(PrintOp op, Group group) {
  op->setAttr(electorateAttr, GroupAttr::get(op.getContext(), group));
}

/// The tile whose elements `op` writes to memory or prints, or null.
static Value getWrittenTile(Operation *op) {
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([](WriteOpInterface write) -> Value {
        Space space = write.getDestination().getType().getSpace();
        if (space != Space::Global && space != Space::Shared)
          return {};
        return write.getValue();
      })
      .Case([](PrintOp print) {
        return print.getValues().empty() ? Value() : print.getValues().front();
      })
      .Default(Value());
}

std::optional<TileLayout> truchet::getReplicatedLayout(Operation *op) {
  Value tile = getWrittenTile(op);
  auto gather = dyn_cast<GatherOp>(op);
  if (gather)
    tile = gather.getSource().getDefiningOp<TakeOp>().getIndices();
  auto type = tile ? dyn_cast<RankedTensorType>(tile.getType()) : nullptr;
  if (!type || !type.getEncoding())
    return std::nullopt;
  TileLayout layout = gather ? getGatherLayout(gather) : getTileLayout(type);
  return layout.isReplicated() ? std::optional(layout) : std::nullopt;
}

int64_t truchet::countThreads(Group group, RoleOp role) {
  switch (group) {
  case Group::Thread:
    return 1;
  case Group::Warp:
    return threadsPerWarp;
  case Group::Warpgroup:
    return threadsPerWarpgroup;
  case Group::Role:
    return role.getThreads();
  }
  llvm_unreachable("unknown group");
}
