//===- AccessSites.cpp - Every access of a role ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/AccessSites.h"

#include "truchet/Dialect/Analysis/ControlFlow.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace truchet;

std::optional<Queue> truchet::getQueue(const Site &site) {
  const EngineInfo &engine = getInfo(site.engine);
  return symbolizeQueue(site.writes ? engine.writeQueue : engine.readQueue);
}

bool truchet::isCoveredBy(const Site &site, Queue queue) {
  // An op that has written its destination has also read its source.
  return getQueue(site) == queue ||
         getInfo(site.engine).writeQueue == stringifyQueue(queue);
}

Value truchet::getTransferred(Operation *op) {
  if (auto load = dyn_cast<LoadOp>(op))
    return load.getResult();
  if (auto store = dyn_cast<StoreOp>(op))
    return store.getValue();
  return {};
}

std::string truchet::describe(const Site &site) {
  StringRef noun = getInfo(site.engine).noun;
  if (noun.empty())
    noun = site.writes ? "store" : "load";
  auto location = site.op->getLoc()->findInstanceOf<FileLineColLoc>();
  return llvm::formatv("the {0} at line {1} {2} {3}", noun,
                       location ? location.getLine() : 0,
                       site.writes ? "writes" : "reads", site.name);
}

SmallVector<Site, 0> truchet::collectSites(RoleOp role) {
  // Tiles that are carried into one another, or only rearranged, come to share
  // registers.
  llvm::EquivalenceClasses<Value> registers = groupCarriedValues(role);
  role.walk([&](Operation *op) {
    if (op->hasTrait<Rearranges>())
      for (Value source : op->getOperands())
        registers.unionSets(source, op->getResult(0));
  });

  SmallVector<Site, 0> sites;
  SetVector<Value> held;
  role.walk([&](AccessOpInterface op) {
    for (const Access &access : op.getAccesses()) {
      auto type = dyn_cast<ViewType>(access.storage.getType());
      if (!type) {
        Value leader = registers.getOrInsertLeaderValue(access.storage);
        held.insert(leader);
        sites.push_back({op,
                         access.engine,
                         access.writes,
                         Space::Accumulator,
                         Footprint::ofWhole(leader),
                         {},
                         "its operand's registers"});
        continue;
      }
      ResolvedView view = *ResolvedView::getLogical(access.storage);
      sites.push_back(
          {op, access.engine, access.writes, type.getSpace(),
           Footprint::ofView(access.storage), view.stage,
           type.getSpace() == Space::Accumulator ? "its accumulator"
                                                 : "'" + view.getName() + "'",
           access.order, access.reduction,
           type.getSpace() == Space::Accumulator ? Value() : access.storage});
    }
  });
  for (Value leader : held)
    for (Value tile : registers.members(leader))
      if (Operation *op = tile.getDefiningOp();
          op && op->getNumRegions() == 0 && !op->hasTrait<Rearranges>())
        sites.push_back({op, Engine::Threads, /*writes=*/true,
                         Space::Accumulator, Footprint::ofWhole(leader)});
  return sites;
}
