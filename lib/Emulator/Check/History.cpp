//===- History.cpp - Who last touched each byte ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/History.h"

using namespace truchet::emulator;

static constexpr uint16_t wholeGranule = 0xFFFF;

uint16_t Record::getBytes(unsigned lane) const {
  if (!spread)
    return bytes;
  unsigned position = llvm::popcount(epoch.lanes & (laneBit(lane) - 1));
  // Eight lanes with a byte each go round a row of a matrix twice.
  bool goesTwice = spread == 1 && llvm::popcount(epoch.lanes) == 8;
  return bytes & (goesTwice ? 0x0101 : (1u << spread) - 1) << position * spread;
}

History::History(uint64_t size)
    : pages(size / (pageGranules * granuleBytes) + 1) {}

History::~History() {
  for (Page *page : pages) {
    if (!page)
      continue;
    llvm::for_each(page->lists, drop);
    delete page;
  }
}

llvm::ArrayRef<Record> History::find(uint64_t offset) const {
  uint64_t granule = offset / granuleBytes;
  const Page *page = pages[granule / pageGranules];
  const List *list = page ? page->lists[granule % pageGranules] : nullptr;
  return list ? llvm::ArrayRef(list->records) : llvm::ArrayRef<Record>();
}

void History::Writer::forget() {
  drop(std::exchange(before, nullptr));
  drop(std::exchange(after, nullptr));
}

/// Out of line, so that `getList` is small enough to be inlined.
LLVM_ATTRIBUTE_NOINLINE void History::Writer::openPage(uint64_t index) {
  forget();
  lock = {};
  pageIndex = index;
  std::atomic<Page *> &slot = history.pages[pageIndex];
  page = slot.load();
  if (!page) {
    auto fresh = std::make_unique<Page>();
    if (slot.compare_exchange_strong(page, fresh.get()))
      page = fresh.release();
  }
  lock = std::unique_lock(page->mutex);
}

inline History::List *&History::Writer::getList(uint64_t offset) {
  uint64_t granule = offset / granuleBytes;
  if (granule / pageGranules != pageIndex)
    openPage(granule / pageGranules);
  return page->lists[granule % pageGranules];
}

/// Takes from an agent's earlier record what a later one of its own repeats.
/// Returns whether nothing is left.
static bool absorb(Record &earlier, Record &later) {
  if (earlier.epoch.agent != later.epoch.agent || earlier.kind != later.kind ||
      earlier.isStrong != later.isStrong || earlier.scope != later.scope ||
      earlier.spread != later.spread || earlier.warp != later.warp)
    return false;
  if (earlier.epoch.lanes == later.epoch.lanes)
    return !(earlier.bytes &= ~later.bytes);
  if (later.spread || earlier.bytes != later.bytes)
    return false;
  if (earlier.epoch.time == later.epoch.time && earlier.pc == later.pc)
    later.epoch.lanes |= earlier.epoch.lanes;
  return !(earlier.epoch.lanes &= ~later.epoch.lanes);
}

template <typename Predicate>
static Record *removeIf(Record *first, Record *end, Predicate isGone) {
  // Unlike std::remove_if, this lets the predicate change what stays.
  Record *kept = first;
  for (; first != end; ++first)
    if (!isGone(*first))
      *kept++ = *first;
  return kept;
}

/// Removes up to `excess` records of other clusters, but only where two more
/// clusters have the same bytes: whoever comes later is foreign to one of them.
static Record *thinOut(Record *first, Record *end, uint32_t ownCluster,
                       ptrdiff_t excess) {
  uint16_t once = 0, twice = 0, current = 0;
  uint32_t cluster = ownCluster;
  return removeIf(first, end, [&](const Record &old) {
    if (getCluster(old.epoch.agent) == ownCluster || old.supersedes())
      return false;
    if (std::exchange(cluster, getCluster(old.epoch.agent)) !=
        getCluster(old.epoch.agent)) {
      twice |= once & current;
      once |= std::exchange(current, 0);
    }
    if (!(old.bytes & ~(twice | current)) && excess-- > 0)
      return true;
    current |= old.bytes;
    return false;
  });
}

void History::Writer::insert(List &list, const Record &given) const {
  auto &records = list.records;
  Record record = given;
  if (record.supersedes()) {
    records.erase(
        removeIf(records.begin(), records.end(),
                 [&](Record &old) { return !(old.bytes &= ~record.bytes); }),
        records.end());
    list.numWrites = llvm::count_if(records, std::mem_fn(&Record::writes));
  }
  Record *first = records.begin() + (record.writes() ? 0 : list.numWrites);
  Record *end = record.writes() ? first + list.numWrites : records.end();
  auto findAgent = [&](Agent agent) {
    return std::partition_point(
        first, end, [&](const Record &old) { return old.epoch.agent < agent; });
  };
  size_t sizeBefore = records.size();
  Agent agent = record.epoch.agent, cluster = Agent(getCluster(agent)) << 32;

  if (end - first > spareForeign + 2) {
    ptrdiff_t foreign = (findAgent(cluster) - first) +
                        (end - findAgent(cluster + (Agent(1) << 32)));
    if (foreign > spareForeign + 2)
      end = records.erase(
          thinOut(first, end, getCluster(agent), foreign - spareForeign - 2),
          end);
  }
  Record *same = findAgent(agent), *sameEnd = same;
  while (sameEnd != end && sameEnd->epoch.agent == agent)
    ++sameEnd;
  Record *kept =
      removeIf(same, sameEnd, [&](Record &old) { return absorb(old, record); });
  if (kept == sameEnd) {
    records.insert(kept, record);
  } else {
    *kept = record;
    records.erase(kept + 1, sameEnd);
  }
  if (record.writes())
    list.numWrites += records.size() - sizeBefore;
}

void History::Writer::update(List *&list, uint64_t offset,
                             const Record &record) {
  checked = {};
  if (list)
    check(llvm::ArrayRef(list->records)
              .take_front(record.writes() ? list->records.size()
                                          : list->numWrites),
          record, offset);
  if (!list || list->references > 1) {
    List *copy = new List;
    if (list && !(record.supersedes() && record.bytes == wholeGranule)) {
      copy->records.reserve(list->records.size() + 1);
      copy->records = list->records;
      copy->numWrites = list->numWrites;
    }
    drop(std::exchange(list, copy));
  }
  insert(*list, record);
}

void History::Writer::add(uint64_t offset, const Record &record) {
  update(getList(offset), offset, record);
}

void History::Writer::addSpans(llvm::ArrayRef<Span> spans, Record record) {
  for (const Span &span : spans) {
    uint64_t end = span.offset + span.size;
    for (uint64_t offset = span.offset & -uint64_t(granuleBytes); offset < end;
         offset += granuleBytes) {
      List *&list = getList(offset);
      if (offset < span.offset || offset + granuleBytes > end) {
        record.bytes =
            wholeGranule << (std::max(offset, span.offset) - offset) &
            wholeGranule >> (std::max(offset + granuleBytes, end) - end);
        update(list, offset, record);
        continue;
      }
      if (after && list == before) {
        // `before` holds a reference of its own, so this is never the last.
        if (list)
          --list->references;
        ++(list = after)->references;
        continue;
      }
      record.bytes = wholeGranule;
      if (after && record.supersedes()) {
        if (list && !llvm::is_contained(checked, list)) {
          check(list->records, record, offset);
          checked[numChecked++ % checked.size()] = list;
        }
        drop(std::exchange(before, list));
        ++(list = after)->references;
        continue;
      }
      if (list && list->references == 1 && !record.supersedes()) {
        update(list, offset, record);
        continue;
      }
      forget();
      before = list;
      if (before)
        ++before->references;
      update(list, offset, record);
      ++(after = list)->references;
    }
  }
  forget();
}
