//===- Tickets.cpp - A sampled cluster's share of the work ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Tickets.h"

#include "llvm/Support/Endian.h"

using namespace truchet::emulator;
using namespace truchet::emulator::timing;
using namespace llvm::support::endian;

class Tickets::Dealer : public Observer {
public:
  Dealer(Tickets &tickets, Cluster &cluster, const Slice &slice,
         uint64_t &claims)
      : tickets(tickets), cluster(cluster), slice(slice), claims(claims) {}

  /// An atomic is told of before it reads.
  void accessed(Warp &, const Instruction &, const Access &) override;

private:
  void detect(uint32_t pc, Place place);

  Tickets &tickets;
  Cluster &cluster;
  const Slice &slice;
  uint64_t &claims;
};

void Tickets::Dealer::detect(uint32_t pc, Place place) {
  uint32_t value = read32le(place.getData());
  uint64_t address = place.getAddress();
  auto latest = tickets.latestValues.try_emplace(address, value).first;
  uint32_t before = std::exchange(latest->second, value);
  if (value <= before || tickets.polled.contains(address) ||
      tickets.distrusted.contains(pc))
    return;
  tickets.counter = {address, value - before, pc, std::nullopt};
  tickets.hasNews = true;
  cluster.halt();
}

void Tickets::Dealer::accessed(Warp &, const Instruction &instruction,
                               const Access &access) {
  if (!access.ordering.isStrong() || !access.lanes)
    return;
  Place place = access.places[*LanesOf{access.lanes}];
  if (place.region->space != Space::Global)
    return;
  if (access.kind == AccessKind::Read)
    tickets.polled.insert(place.getAddress());
  llvm::StringRef name = instruction.statement->name;
  if (access.kind != AccessKind::Atomic || instruction.skipsData ||
      access.size < sizeof(uint32_t) || !llvm::has_single_bit(access.lanes) ||
      !(name.contains(".add") || name.contains(".inc")))
    return;
  uint32_t pc = slice.getOrigin(instruction).pc;
  std::optional<Counter> &counter = tickets.counter;
  if (!counter)
    return detect(pc, place);
  if (place.getAddress() == counter->address) {
    if (!counter->start)
      counter->start = read32le(place.getData());
    uint64_t turn = claims++ * tickets.numRuns + cluster.ordinal;
    write32le(place.getData(), *counter->start + turn * counter->step);
  } else if (pc == counter->claimant) {
    tickets.abandon();
    cluster.halt();
  }
}

void Tickets::abandon() {
  distrusted.insert(counter->claimant);
  counter.reset();
  latestValues.clear();
  hasNews = true;
}

std::unique_ptr<Observer> Tickets::deal(Cluster &cluster, const Slice &slice,
                                        uint64_t &claims) {
  return std::make_unique<Dealer>(*this, cluster, slice, claims);
}
