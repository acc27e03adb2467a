//===- StaleData.cpp - Finds what a slice wrongly left out ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/StaleData.h"

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

static constexpr unsigned wordBytes = 4;
static constexpr uint32_t fresh = ~uint32_t(0);

class StaleData::Watcher : public Observer {
public:
  Watcher(StaleData &data, Cluster &cluster, const Slice &slice)
      : data(data), cluster(cluster), slice(slice) {
    for (const Cta &cta : cluster.ctas)
      writers.emplace_back(llvm::divideCeil(cta.shared.size, wordBytes), fresh);
  }

  void executed(Warp &, const Instruction &, LaneMask) override {
    if (cluster.work > deadline)
      cluster.halt();
  }
  void accessed(Warp &, const Instruction &instruction,
                const Access &access) override {
    // An edit of a tensor map is told of as a write of it all.
    bool keepsRest =
        instruction.statement->name.starts_with("tensormap.replace");
    AccessKind kind = keepsRest ? AccessKind::Atomic : access.kind;
    if (isRelevant(instruction, kind))
      for (unsigned lane : LanesOf{access.lanes})
        note(instruction, kind, *access.places[lane].region,
             {access.places[lane].offset, access.size});
  }
  void accessedBulk(Warp &, const Instruction &instruction,
                    const BulkAccess &access) override {
    if (isRelevant(instruction, access.kind))
      for (const Span &span : access.spans)
        note(instruction, access.kind, *access.region, span);
  }

private:
  static bool writes(AccessKind kind) {
    return kind == AccessKind::Write || kind == AccessKind::Reduce ||
           kind == AccessKind::Atomic;
  }
  static bool isRelevant(const Instruction &instruction, AccessKind kind) {
    return writes(kind) || kind == AccessKind::TensorMapRead ||
           (kind == AccessKind::Read && !instruction.skipsData);
  }
  void note(const Instruction &instruction, AccessKind kind,
            const Region &region, Span span);
  void miss(uint32_t writer) {
    // Running on a little finds the writers of the neighbouring fields too.
    constexpr uint64_t grace = 1 << 14;
    data.missed.insert(writer);
    deadline = std::min(deadline, cluster.work + grace);
  }

  StaleData &data;
  Cluster &cluster;
  const Slice &slice;
  uint64_t deadline = ~uint64_t(0);
  /// For each word of each CTA's shared memory, what left it stale.
  std::vector<std::vector<uint32_t>> writers;
};

void StaleData::Watcher::note(const Instruction &instruction, AccessKind kind,
                              const Region &region, Span span) {
  bool leavesStale = writes(kind) && instruction.skipsData;
  uint32_t pc = slice.getOrigin(instruction).pc;
  uint64_t end = span.offset + span.size;
  if (region.space == Space::Global) {
    Extent &extent = data.extents[&region];
    if (leavesStale) {
      extent.first = std::min(extent.first, span.offset);
      extent.end = std::max(extent.end, end);
      extent.writers.insert(pc);
    } else if (kind != AccessKind::Write && span.offset < extent.end &&
               extent.first < end) {
      for (uint32_t writer : extent.writers)
        miss(writer);
    }
    return;
  }
  if (region.space != Space::Shared)
    return;
  llvm::MutableArrayRef<uint32_t> words =
      llvm::MutableArrayRef(writers[region.cta->rank])
          .take_front(llvm::divideCeil(end, wordBytes))
          .drop_front(span.offset / wordBytes);
  if (leavesStale)
    return llvm::fill(words, pc);
  if (kind == AccessKind::Write) {
    if (span.size >= wordBytes)
      llvm::fill(words, fresh);
    return;
  }
  for (uint32_t writer : words)
    if (writer != fresh)
      miss(writer);
}

std::unique_ptr<Observer> StaleData::watch(Cluster &cluster,
                                           const Slice &slice) {
  return std::make_unique<Watcher>(*this, cluster, slice);
}
