//===- Collectives.cpp - What lanes compute together ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tiles/Collectives.h"

using namespace mlir;
using namespace truchet;

static constexpr int64_t allLaneBits = threadsPerWarp - 1;

//===----------------------------------------------------------------------===//
// Within a thread
//===----------------------------------------------------------------------===//

static Value combine(Emitter &emit, Reduction kind, Value a, Value b) {
  using arith::AtomicRMWKind;
  using Kinds = std::array<AtomicRMWKind, 5>; // In the order of Reduction.
  Kinds kinds = {AtomicRMWKind::addi, AtomicRMWKind::maxs, AtomicRMWKind::mins,
                 AtomicRMWKind::maxu, AtomicRMWKind::minu};
  if (isa<FloatType>(getElementTypeOrSelf(a)))
    kinds = {AtomicRMWKind::addf, AtomicRMWKind::maximumf,
             AtomicRMWKind::minimumf};
  else if (a.getType().isInteger(1))
    kinds = {AtomicRMWKind::xori, AtomicRMWKind::ori, AtomicRMWKind::andi};
  return arith::getReductionOp(kinds[unsigned(kind)], emit, emit.getLoc(), a,
                               b);
}

static Value add(Emitter &emit, Value a, Value b) {
  return combine(emit, Reduction::Sum, a, b);
}

static Value addTree(Emitter &emit, ArrayRef<Value> parts) {
  if (parts.size() == 1)
    return parts.front();
  Value left = addTree(emit, parts.take_front(parts.size() / 2));
  Value right = addTree(emit, parts.drop_front(parts.size() / 2));
  return add(emit, left, right);
}

/// Adds neighbours side by side, for the f32x2 instructions.
static Value addPairs(Emitter &emit, ArrayRef<Value> parts) {
  SmallVector<Value> pairs;
  for (size_t index = 0; index < parts.size(); index += 2)
    pairs.push_back(emit.makePair(parts[index], parts[index + 1]));
  Value both = addTree(emit, pairs);
  Value low = emit.getHalf(both, 0);
  return add(emit, low, emit.getHalf(both, 1));
}

/// Takes three at a time, as the instructions with three inputs do.
static Value combineTriples(Emitter &emit, Reduction kind,
                            ArrayRef<Value> parts) {
  SmallVector<Value> queue(parts);
  for (size_t next = 0; next + 1 < queue.size();) {
    size_t end = std::min(next + 3, queue.size());
    Value result = queue[next];
    while (++next < end)
      result = combine(emit, kind, result, queue[next]);
    queue.push_back(result);
  }
  return queue.back();
}

//===----------------------------------------------------------------------===//
// Between lanes
//===----------------------------------------------------------------------===//

Value truchet::shuffle(Emitter &emit, Value value, NVVM::ShflKind kind,
                       int64_t lane, int64_t kept) {
  unsigned width = value.getType().getIntOrFloatBitWidth();
  Value bits = emit.bitcast(value, emit.getIntegerType(width));
  auto move = [&](Value part) {
    Value lanes = emit.constant(-1), source = emit.constant(lane);
    Value word = emit.resize(part, 32);
    Value limits = emit.constant(kept << 8 | allLaneBits);
    return emit.resize(NVVM::ShflOp::create(emit, emit.getI32Type(), lanes,
                                            word, source, limits, kind,
                                            nullptr),
                       width);
  };
  Value result = move(bits);
  if (width == 64) {
    Value half = emit.constant(32, bits.getType());
    Value high = move(arith::ShRUIOp::create(emit, bits, half));
    result = arith::OrIOp::create(emit, result,
                                  arith::ShLIOp::create(emit, high, half));
  }
  return emit.bitcast(result, value.getType());
}

Value truchet::getLaneBits(Emitter &emit, int64_t mask) {
  Value thread = emit.getThread();
  return arith::AndIOp::create(emit, thread, emit.constant(mask));
}

static Value voteInWarp(Emitter &emit, NVVM::VoteSyncKind kind,
                        Value condition) {
  Type type = emit.getIntegerType(kind == NVVM::VoteSyncKind::ballot ? 32 : 1);
  return NVVM::VoteSyncOp::create(emit, type, emit.constant(-1), condition,
                                  kind);
}

Value truchet::isAnyInWarp(Emitter &emit, ArrayRef<Value> conditions) {
  return voteInWarp(emit, NVVM::VoteSyncKind::any,
                    combineTriples(emit, Reduction::Max, conditions));
}

static Value reduceInWarp(Emitter &emit, Reduction kind, Value word) {
  static constexpr NVVM::ReduxKind kinds[] = {
      NVVM::ReduxKind::ADD, NVVM::ReduxKind::MAX, NVVM::ReduxKind::MIN,
      NVVM::ReduxKind::UMAX, NVVM::ReduxKind::UMIN};
  return NVVM::ReduxOp::create(emit, word.getType(), word,
                               kinds[unsigned(kind)], emit.constant(-1));
}

//===----------------------------------------------------------------------===//
// Lines
//===----------------------------------------------------------------------===//

// Values count with the last axis fastest, and so do the lines.
Lines::Lines(Emitter &emit, TileLayout layout, unsigned axis,
             ArrayRef<Value> elements)
    : emit(emit), layout(std::move(layout)), axis(axis),
      laneBits(*this->layout.getLaneBits(axis)) {
  int64_t length = 1;
  for (const AxisLeaf &leaf : this->layout.getValues())
    if (leaf.axis >= axis)
      (leaf.axis == axis ? length : stride) *= leaf.extent;
  lines.resize(elements.size() / length);
  for (auto [value, element] : llvm::enumerate(elements))
    lines[value / (stride * length) * stride + value % stride].push_back(
        element);
}

Value Lines::vote(Reduction kind, Value condition) {
  bool isAny = kind == Reduction::Max, sharesWarp = false;
  int64_t line = 0;
  for (int64_t lane : llvm::seq<int64_t>(threadsPerWarp)) {
    if ((lane & ~laneBits) == 0)
      line |= int64_t(1) << lane;
    Coordinate place = layout.getThreadCoordinate(lane);
    sharesWarp |= llvm::sum_of(place) != place[axis];
  }
  if (!sharesWarp)
    return voteInWarp(emit,
                      isAny ? NVVM::VoteSyncKind::any : NVVM::VoteSyncKind::all,
                      condition);

  Value first = getLaneBits(emit, allLaneBits & ~laneBits);
  Value own = arith::ShLIOp::create(emit, emit.constant(line), first);
  Value votes = arith::AndIOp::create(
      emit, voteInWarp(emit, NVVM::VoteSyncKind::ballot, condition), own);
  return isAny ? arith::CmpIOp::create(emit, arith::CmpIPredicate::ne, votes,
                                       emit.constant(0))
               : arith::CmpIOp::create(emit, arith::CmpIPredicate::eq, votes,
                                       own);
}

SmallVector<Value> Lines::reduce(Reduction kind, const Target &target) {
  Type type = lines.front().front().getType();
  bool paired = target.hasPackedF32 && type.isF32() && stride == 1 &&
                lines.front().size() % 2 == 0;
  SmallVector<Value> results;
  for (const Line &line : lines)
    results.push_back(kind != Reduction::Sum ? combineTriples(emit, kind, line)
                      : paired               ? addPairs(emit, line)
                                             : addTree(emit, line));

  if (laneBits != 0 && type.isInteger(1))
    return llvm::map_to_vector(results,
                               [&](Value part) { return vote(kind, part); });
  if (laneBits == allLaneBits && type.isInteger(32))
    return llvm::map_to_vector(
        results, [&](Value part) { return reduceInWarp(emit, kind, part); });
  for (int64_t bit = 1; bit < threadsPerWarp; bit *= 2)
    if (laneBits & bit)
      for (Value &result : results)
        result = combine(emit, kind, result,
                         shuffle(emit, result, NVVM::ShflKind::bfly, bit));
  return results;
}

SmallVector<Value> Lines::pick(int64_t index) {
  Coordinate place(layout.getShape().size(), 0);
  int64_t holder = -1;
  std::optional<int64_t> value;
  // Some lane holds it, and no lane is numbered before its part of laneBits.
  while (!value) {
    place[axis] = index - layout.getThreadCoordinate(++holder)[axis];
    value = place[axis] >= 0 ? layout.findValue(place) : std::nullopt;
  }
  return llvm::map_to_vector(lines, [&](const Line &line) {
    Value element = line[*value / stride];
    return laneBits == 0 ? element
                         : shuffle(emit, element, NVVM::ShflKind::idx, holder,
                                   allLaneBits & ~laneBits);
  });
}

SmallVector<Level> Lines::getLevels() const {
  SmallVector<Level> levels;
  for (const AxisLeaf &leaf : layout.getValues())
    if (leaf.axis == axis)
      levels.push_back({leaf.step, leaf.extent, 0});
  for (int64_t bit = 1; bit < threadsPerWarp; bit *= 2)
    if (laneBits & bit)
      levels.push_back({layout.getThreadCoordinate(bit)[axis], 2, bit});
  llvm::sort(levels, [](Level a, Level b) { return a.step < b.step; });
  return levels;
}

/// Each run of neighbours in a thread is summed in order. Level by level,
/// blocks of runs then join, and each run learns what has come before it.
void Lines::accumulate(Line &line) {
  SmallVector<Level> all = getLevels();
  ArrayRef<Level> levels = all;
  size_t run = 1;
  if (!levels.empty() && levels.front().laneBit == 0)
    run = levels.consume_front().extent;
  SmallVector<Value> totals;
  for (size_t index : llvm::seq(line.size())) {
    if (index % run != 0)
      line[index] = add(emit, line[index - 1], line[index]);
    if (index % run == run - 1)
      totals.push_back(line[index]);
  }
  if (levels.empty())
    return;

  // A run of one is its own offset. Adding minus zero changes nothing.
  Type type = line.front().getType();
  Value nothing = arith::ConstantOp::create(
      emit, isa<FloatType>(type) ? TypedAttr(emit.getFloatAttr(type, -0.0))
                                 : emit.getZeroAttr(type));
  Line offsets = run == 1 ? line : Line(totals.size(), nothing);
  for (Level level : levels) {
    size_t runsPerBlock = offsets.size() / totals.size();
    auto getBlock = [&](size_t block) {
      return MutableArrayRef(offsets).slice(block * runsPerBlock, runsPerBlock);
    };
    Value isFirst;
    if (level.laneBit != 0)
      isFirst = emit.equals(getLaneBits(emit, level.laneBit), 0);
    SmallVector<Value> joined;
    for (auto [block, total] : llvm::enumerate(totals)) {
      if (isFirst) {
        Value other = shuffle(emit, total, NVVM::ShflKind::bfly, level.laneBit);
        for (Value &offset : getBlock(block))
          offset = arith::SelectOp::create(emit, isFirst, offset,
                                           add(emit, offset, other));
        joined.push_back(add(emit, total, other));
      } else if (block % level.extent == 0) {
        joined.push_back(total);
      } else {
        for (Value &offset : getBlock(block))
          offset = add(emit, offset, joined.back());
        joined.back() = add(emit, joined.back(), total);
      }
    }
    totals = std::move(joined);
  }
  for (auto [index, element] : llvm::enumerate(line))
    element =
        run == 1 ? offsets[index] : add(emit, offsets[index / run], element);
}

SmallVector<Value> Lines::accumulate() {
  for (Line &line : lines)
    accumulate(line);
  return getElements();
}

SmallVector<Value> Lines::getElements() const {
  SmallVector<Value> elements(layout.getNumValues());
  for (auto [number, line] : llvm::enumerate(lines)) {
    for (auto [index, sum] : llvm::enumerate(line))
      elements[(number / stride * line.size() + index) * stride +
               number % stride] = sum;
  }
  return elements;
}
