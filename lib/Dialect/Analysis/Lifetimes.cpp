//===- Lifetimes.cpp - When storage is in use -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/Lifetimes.h"

using namespace mlir;
using namespace truchet;

Timeline::Timeline(RoleOp role) {
  int64_t now = 0;
  role->walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isBeforeAllRegions())
      spans[op].first = now;
    spans[op].last = now++;
  });
}

Lifetime Timeline::getLifetime(Block *home, ArrayRef<Operation *> users) const {
  Lifetime lifetime = getSpan(users.front());
  for (Operation *user : users) {
    Lifetime span = getSpan(home->findAncestorOpInBlock(*user));
    lifetime.first = std::min(lifetime.first, span.first);
    lifetime.last = std::max(lifetime.last, span.last);
  }
  return lifetime;
}

std::optional<int64_t> LifetimePacker::place(int64_t size, int64_t alignment,
                                             Lifetime lifetime, int64_t limit) {
  int64_t begin = 0;
  for (const Room &room : rooms)
    if (room.lifetime.overlaps(lifetime) && room.begin < begin + size &&
        begin < room.end)
      begin = llvm::alignTo(room.end, alignment);
  if (begin + size > limit)
    return std::nullopt;
  rooms.insert(llvm::partition_point(
                   rooms, [&](const Room &room) { return room.begin < begin; }),
               {begin, begin + size, lifetime});
  end = std::max(end, begin + size);
  total = llvm::alignTo(total, alignment) + size;
  return begin;
}
