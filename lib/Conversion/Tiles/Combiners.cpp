//===- Combiners.cpp - Collectives with the author's function -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Unlike a sum, the function has no known identity and need not commute. So the
// factors of the axis are taken from the smallest step up, and each joins
// neighbouring blocks of elements, the earlier on the left.
//
//===----------------------------------------------------------------------===//

#include "Tiles/Combiners.h"

#include "truchet/Dialect/IR/Combiner.h"

using namespace mlir;
using namespace truchet;

/// One element of each source.
using Tuple = SmallVector<Value>;

static SmallVector<Tuple> getLine(MutableArrayRef<Lines> sources,
                                  size_t number) {
  SmallVector<Tuple> line(sources.front().getLines()[number].size());
  for (Lines &source : sources)
    for (auto [tuple, element] :
         llvm::zip_equal(line, source.getLines()[number]))
      tuple.push_back(element);
  return line;
}

static Tuple getFromPartner(Emitter &emit, const Tuple &own, int64_t laneBit) {
  return llvm::map_to_vector(own, [&](Value element) {
    return shuffle(emit, element, NVVM::ShflKind::bfly, laneBit);
  });
}

/// Without a condition, `yes`.
static Tuple choose(Emitter &emit, Value condition, Tuple yes,
                    const Tuple &no) {
  if (condition)
    for (auto [chosen, other] : llvm::zip_equal(yes, no))
      chosen = arith::SelectOp::create(emit, condition, chosen, other);
  return yes;
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

static Tuple combineTree(Emitter &emit, Region &combiner,
                         ArrayRef<Tuple> parts) {
  if (parts.size() == 1)
    return parts.front();
  Tuple left = combineTree(emit, combiner, parts.take_front(parts.size() / 2));
  Tuple right = combineTree(emit, combiner, parts.drop_front(parts.size() / 2));
  return inlineCombiner(emit, combiner, left, right);
}

SmallVector<SmallVector<Value>>
truchet::combineLines(Emitter &emit, ReduceWithOp op,
                      MutableArrayRef<Lines> sources) {
  SmallVector<Level> levels = sources.front().getLevels();
  if (op.getCommutative())
    std::stable_partition(levels.begin(), levels.end(),
                          [](Level level) { return level.laneBit == 0; });
  SmallVector<SmallVector<Value>> results(sources.size());
  for (size_t number : llvm::seq(sources.front().getLines().size())) {
    SmallVector<Tuple> blocks = getLine(sources, number);
    int64_t otherLanes = threadsPerWarp - 1;
    for (Level level : levels) {
      otherLanes &= ~level.laneBit;
      SmallVector<Tuple> joined;
      size_t held = level.laneBit ? 1 : level.extent;
      for (size_t first = 0; first < blocks.size(); first += held) {
        SmallVector<Tuple> parts(ArrayRef(blocks).slice(first, held));
        if (level.laneBit)
          parts.push_back(getFromPartner(emit, parts.front(), level.laneBit));
        joined.push_back(combineTree(emit, op.getCombiner(), parts));
      }
      blocks = std::move(joined);
    }
    // Only the line's first lane has had every operand on its proper side. Even
    // a function that commutes might round differently in the others.
    for (auto [result, element] : llvm::zip_equal(results, blocks.front()))
      result.push_back(
          otherLanes == threadsPerWarp - 1
              ? element
              : shuffle(emit, element, NVVM::ShflKind::idx, 0, otherLanes));
  }
  return results;
}

//===----------------------------------------------------------------------===//
// Scans
//===----------------------------------------------------------------------===//

namespace {
/// What is known to come before a run of a thread's neighbouring elements.
struct Prefix {
  /// The prefix, and then `later`.
  Tuple before(Emitter &emit, Region &combiner, const Tuple &later) const {
    if (total.empty())
      return later;
    return choose(emit, exists, inlineCombiner(emit, combiner, total, later),
                  later);
  }

  /// Puts `earlier` in front, in the lanes where `condition` holds, or in all.
  void prepend(Emitter &emit, Region &combiner, const Tuple &earlier,
               Value condition = {}) {
    if (total.empty()) {
      *this = {earlier, condition};
      return;
    }
    Tuple joined = choose(
        emit, exists, inlineCombiner(emit, combiner, earlier, total), earlier);
    total = choose(emit, condition, joined, total);
    exists = exists && condition ? arith::OrIOp::create(emit, exists, condition)
                                 : Value();
  }

  /// Empty if no lane has a prefix.
  Tuple total;
  /// Whether this lane has one. Null if all do.
  Value exists;
};
} // namespace

/// Joins blocks level by level, and tells each run what has come before it.
static SmallVector<Prefix> findPrefixes(Emitter &emit, Region &combiner,
                                        ArrayRef<Level> levels,
                                        SmallVector<Tuple> totals) {
  SmallVector<Prefix> prefixes(totals.size());
  for (Level level : levels) {
    size_t runsPerBlock = prefixes.size() / totals.size();
    Value isSecond;
    if (level.laneBit)
      isSecond = emit.equals(getLaneBits(emit, level.laneBit), level.laneBit);
    SmallVector<Tuple> joined;
    for (auto [block, total] : llvm::enumerate(totals)) {
      MutableArrayRef<Prefix> runs =
          MutableArrayRef(prefixes).slice(block * runsPerBlock, runsPerBlock);
      if (isSecond) {
        Tuple other = getFromPartner(emit, total, level.laneBit);
        for (Prefix &prefix : runs)
          prefix.prepend(emit, combiner, other, isSecond);
        Tuple earlier = choose(emit, isSecond, other, total);
        Tuple later = choose(emit, isSecond, total, other);
        joined.push_back(inlineCombiner(emit, combiner, earlier, later));
      } else if (block % level.extent == 0) {
        joined.push_back(total);
      } else {
        for (Prefix &prefix : runs)
          prefix.prepend(emit, combiner, joined.back());
        joined.back() = inlineCombiner(emit, combiner, joined.back(), total);
      }
    }
    totals = std::move(joined);
  }
  return prefixes;
}

static SmallVector<Tuple> scan(Emitter &emit, ScanWithOp op,
                               ArrayRef<Level> levels,
                               SmallVector<Tuple> line) {
  Region &combiner = op.getCombiner();
  size_t run = 1;
  if (!levels.empty() && levels.front().laneBit == 0)
    run = levels.consume_front().extent;
  SmallVector<Tuple> totals;
  for (size_t index : llvm::seq(line.size())) {
    if (index % run != 0)
      line[index] =
          inlineCombiner(emit, combiner, line[index - 1], line[index]);
    if (index % run == run - 1)
      totals.push_back(line[index]);
  }

  SmallVector<Prefix> prefixes = findPrefixes(emit, combiner, levels, totals);
  SmallVector<Tuple> results;
  for (size_t index : llvm::seq(line.size())) {
    const Prefix &prefix = prefixes[index / run];
    if (!op.getExclusive())
      results.push_back(prefix.before(emit, combiner, line[index]));
    else if (index % run != 0)
      results.push_back(prefix.before(emit, combiner, line[index - 1]));
    else
      results.push_back(prefix.total.empty() ? line[index] : prefix.total);
  }
  return results;
}

SmallVector<SmallVector<Value>>
truchet::combineLines(Emitter &emit, ScanWithOp op,
                      MutableArrayRef<Lines> sources) {
  SmallVector<Level> levels = sources.front().getLevels();
  for (size_t number : llvm::seq(sources.front().getLines().size()))
    for (auto [index, tuple] :
         llvm::enumerate(scan(emit, op, levels, getLine(sources, number))))
      for (auto [source, element] : llvm::zip_equal(sources, tuple))
        source.getLines()[number][index] = element;
  return llvm::map_to_vector(
      sources, [](const Lines &source) { return source.getElements(); });
}
