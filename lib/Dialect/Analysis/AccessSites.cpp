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
  if (site.engine == Engine::Mma)
    return Queue::Mma;
  if (site.engine == Engine::Gather)
    return Queue::Gather;
  if (site.engine == Engine::TmaStore)
    return site.writes ? Queue::Store : Queue::StoreSource;
  return std::nullopt;
}

std::string truchet::describe(const Site &site) {
  static constexpr StringRef engines[] = {"", "the MMA", "the TMA load",
                                          "the TMA store", "the gather"};
  StringRef who = site.engine != Engine::Threads ? engines[int(site.engine)]
                  : site.writes                  ? StringRef("the store")
                                                 : StringRef("the load");
  auto location = site.op->getLoc()->findInstanceOf<FileLineColLoc>();
  return llvm::formatv("{0} at line {1} {2} {3}", who,
                       location ? location.getLine() : 0,
                       site.writes ? "writes" : "reads", site.name);
}

SmallVector<Site, 0> truchet::collectSites(RoleOp role) {
  // Tiles that are carried into one another, or only rearranged, come to share
  // registers.
  llvm::EquivalenceClasses<Value> registers = groupCarriedValues(role);
  auto rearranges = [](Operation *op) {
    return isa<TileLayoutOpInterface>(op) && isPure(op) &&
           !isa<ReduceOp, CumsumOp>(op);
  };
  role.walk([&](Operation *op) {
    if (rearranges(op))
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
          op && op->getNumRegions() == 0 && !rearranges(op))
        sites.push_back({op, Engine::Threads, /*writes=*/true,
                         Space::Accumulator, Footprint::ofWhole(leader)});
  return sites;
}
