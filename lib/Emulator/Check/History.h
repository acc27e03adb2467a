//===- History.h - Who last touched each byte -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Memory is followed in granules of 16 bytes. Each points to the list of the
// accesses that a later one could race with. A bulk access leaves thousands of
// granules with the same list, so lists are shared, and each is checked once.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_CHECK_HISTORY_H
#define TRUCHET_LIB_EMULATOR_CHECK_HISTORY_H

#include "Check/Knowledge.h"

#include <atomic>
#include <mutex>

namespace truchet::emulator {

constexpr unsigned granuleBytes = 16;

/// An access to one granule.
struct Record {
  /// The bytes that one of the lanes touched.
  uint16_t getBytes(unsigned lane) const;
  bool isOnBarrier() const {
    return kind == AccessKind::BarrierInit ||
           kind == AccessKind::BarrierInval || kind == AccessKind::BarrierUse;
  }
  bool writes() const { return kind < AccessKind::Read; }
  /// Whether whatever races with an earlier access also races with this one.
  bool supersedes() const {
    return kind <= AccessKind::BarrierInval && !isStrong;
  }

  Epoch epoch;
  uint32_t pc;
  uint16_t bytes = 0;
  /// The index in its cluster of the warp that ran the instruction.
  uint16_t warp;
  AccessKind kind;
  /// Each lane in turn has this many bytes. With 0, each has them all.
  uint8_t spread = 0;
  bool isStrong = false;
  Scope scope = Scope::Cta;
  bool isAsyncProxy = false;
  /// In tensor memory, a copy or an MMA's read of scales.
  bool mayBeOfScales = false;
};

/// The records of one region. Several host threads may use it at once.
class History {
public:
  /// Is given the earlier records that may conflict, and the granule's offset.
  using Check = llvm::function_ref<void(llvm::ArrayRef<Record>, const Record &,
                                        uint64_t)>;

  explicit History(uint64_t size);
  ~History();

  /// The records of the granule at an offset. Nobody may be writing.
  llvm::ArrayRef<Record> find(uint64_t offset) const;

  class Writer;

private:
  /// Writes come first; reads are sorted by agent.
  struct List {
    uint32_t references = 1;
    uint32_t numWrites = 0;
    llvm::SmallVector<Record, 1> records;
  };
  static constexpr unsigned pageGranules = 4096;
  /// Lists are shared only within a page, so its lock guards them too.
  struct Page {
    std::mutex mutex;
    std::array<List *, pageGranules> lists = {};
  };

  static void drop(List *list) {
    if (list && !--list->references)
      delete list;
  }

  std::vector<std::atomic<Page *>> pages;
};

/// Checks and records the accesses of one instruction.
class History::Writer {
public:
  /// A granule keeps the reads of two other clusters for each byte, and
  /// `spareForeign` more; likewise for atomics.
  Writer(History &history, unsigned spareForeign, Check check)
      : history(history), spareForeign(spareForeign), check(check) {}
  ~Writer() { forget(); }

  /// `record.bytes` says what is touched of the granule at the offset.
  void add(uint64_t offset, const Record &record);
  /// Likewise for any bytes, by accesses that differ in nothing else.
  void addSpans(llvm::ArrayRef<Span> spans, Record record);

private:
  void openPage(uint64_t index);
  List *&getList(uint64_t offset);
  void update(List *&list, uint64_t offset, const Record &record);
  void insert(List &list, const Record &record) const;
  void forget();

  History &history;
  unsigned spareForeign;
  Check check;
  uint64_t pageIndex = UINT64_MAX;
  Page *page = nullptr;
  std::unique_lock<std::mutex> lock;
  /// The latest change to a whole granule. Both lists are kept alive.
  List *before = nullptr, *after = nullptr;
  /// Other lists that a write has been checked against since any list changed.
  std::array<const List *, 8> checked = {};
  unsigned numChecked = 0;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_CHECK_HISTORY_H
