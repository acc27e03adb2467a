//===- Judge.h - Checks one instruction's accesses --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_CHECK_JUDGE_H
#define TRUCHET_LIB_EMULATOR_CHECK_JUDGE_H

#include "Check/Checker.h"

namespace truchet::emulator {

/// Checks the accesses of one instruction against earlier ones, records them,
/// and at its end reports the first conflict with all the lanes that share it.
class Checker::Judge {
public:
  /// A collective access is ordered after whatever any of its lanes knows.
  Judge(Checker &checker, const Site &site, bool isCollective = false)
      : checker(checker), cluster(checker.cluster), site(site),
        knowledge(checker.getKnowledge(*site.warp)),
        isCollective(isCollective) {}
  ~Judge() {
    writer.reset();
    if (conflict)
      report();
  }

  Record makeRecord(AccessKind kind, Completion completion, Ordering ordering) {
    return {.epoch = checker.getEpoch(*site.warp, site.lanes, completion),
            .pc = cluster.program.getPc(*site.instruction),
            .warp = uint16_t(site.warp->clusterIndex),
            .kind = kind,
            .isStrong = ordering.isStrong(),
            .scope = ordering.scope};
  }
  void add(Place place, unsigned size, Record record);
  void addSpans(Region &target, llvm::ArrayRef<Span> spans,
                const Record &record);

  void operator()(llvm::ArrayRef<Record> earlier, const Record &later,
                  uint64_t offset) {
    for (const Record &record : earlier)
      if (record.bytes & later.bytes)
        judge(record, later, offset);
  }

  /// The lanes that store what is there already.
  LaneMask unchanged = 0;

private:
  struct Conflict {
    Record earlier, later;
    Place place;
    /// The lanes of each that are not ordered.
    LaneMask earlierLanes, laterLanes;
  };

  bool select(Region &target);
  Place getPlace(uint64_t offset, uint16_t bytes) const {
    return {region, offset + llvm::countr_zero(bytes) - skew};
  }
  bool areMorallyStrong(const Record &a, const Record &b) const;
  Views getNeededViews(const Record &earlier, const Record &later) const;
  std::optional<Conflict> findUnordered(const Record &earlier,
                                        const Record &later, Views views,
                                        uint64_t offset) const;
  void judge(const Record &earlier, const Record &later, uint64_t offset);
  /// Proven kernels make do with a weaker order in a few cases. These warn of
  /// such a conflict, and return whether it is one.
  bool excuseWeakOrder(const Conflict &found, uint64_t offset);
  bool excuseNarrowHandOver(const Conflict &found, uint64_t offset);
  bool excuseSameValue(const Conflict &found);
  void noteConflict(const Conflict &found);
  Finding word(const Conflict &found, FindingKind kind,
               const llvm::Twine &message, llvm::StringRef cure,
               const llvm::Twine &note) const;
  void warn(const Conflict &found, const char *format, llvm::StringRef cure,
            llvm::StringRef note);
  /// How far apart the warps are that ran the two instructions.
  Reach getDistance(const Conflict &found) const;
  /// What a barrier must span; `None` if no barrier is the cure.
  Reach getReach(const Conflict &found) const;
  llvm::StringRef getOrderCure() const;
  std::string getRaceCure() const;
  Finding describeConflict() const;
  void reportIfFurther(Reach &known);
  void report();

  Checker &checker;
  Cluster &cluster;
  Site site;
  Knowledge &knowledge;
  bool isCollective;
  Region *region = nullptr;
  /// Added to offsets, so that granules are aligned as addresses are.
  unsigned skew = 0;
  std::optional<History::Writer> writer;
  std::optional<Conflict> conflict;
  /// What all of the site's lanes know, of the epochs that were last asked
  /// about.
  using Known = Clock::Entry;
  mutable std::array<Known, 16> cache = {};
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_CHECK_JUDGE_H
