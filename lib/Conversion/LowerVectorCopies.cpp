//===- LowerVectorCopies.cpp - Ordinary loads and stores ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A thread moves each aligned run of its elements with one instruction. In
// global memory that holds for a tile inside every edge. A tile that an edge
// cuts takes a path of predicated instructions, which are narrow only if the
// edge cuts its rows.
//
//===----------------------------------------------------------------------===//

#include "Atomics.h"
#include "BankConflicts.h"
#include "Edges.h"
#include "truchet/Conversion/Passes.h"

#include <map>
#include <numeric>
#include <set>

namespace truchet {
#define GEN_PASS_DEF_LOWERVECTORCOPIES
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static constexpr unsigned wordBits = 32;

//===----------------------------------------------------------------------===//
// Runs of registers
//===----------------------------------------------------------------------===//

/// The most elements, up to `alignment` bytes, that every thread holds in
/// aligned runs along `axis`.
static int64_t getVectorWidth(const TileAccess &access, unsigned axis,
                              int64_t alignment) {
  std::set<Coordinate> held(access.registers.begin(), access.registers.end());

  if (AtomicOp atomic = access.getAtomic())
    alignment = std::min(alignment, getAtomicBytes(atomic));

  int64_t width = 1;
  for (; 2 * width * access.getElementBytes() <=
         std::min<int64_t>(alignment, maxVectorBytes);
       width *= 2) {
    auto isAligned = [&](AxisLeaf leaf) {
      return leaf.axis != axis || leaf.step % (2 * width) == 0;
    };
    auto hasPartner = [&](Coordinate position) {
      position[axis] ^= width;
      return held.count(position) != 0;
    };
    if (access.view.getOriginDivisor(axis) % (2 * width) != 0 ||
        !llvm::all_of(access.threads, isAligned) ||
        !llvm::all_of(access.registers, hasPartner))
      break;
  }
  return width;
}

/// Moves `width` elements from a position. It gets those to store, or returns
/// those that it loaded.
using MoveRun =
    function_ref<SmallVector<Value>(const Coordinate &, ValueRange)>;

/// Moves every run once, and returns the registers of a load.
static SmallVector<Value> moveRuns(const TileAccess &access, ValueRange stored,
                                   unsigned axis, int64_t width, MoveRun move) {
  std::map<Coordinate, Value> elements;
  for (auto [position, element] : llvm::zip(access.registers, stored))
    elements[position] = element;

  std::map<Coordinate, SmallVector<Value>> runs;
  SmallVector<Value> loaded;
  for (Coordinate start : access.registers) {
    int64_t place = width > 1 ? start[axis] & (width - 1) : 0;
    if (place != 0)
      start[axis] -= place;
    auto [run, isNew] = runs.try_emplace(start);
    if (isNew) {
      SmallVector<Value> given;
      for (int64_t index : llvm::seq(access.isStore() ? width : 0)) {
        Coordinate position = start;
        if (index != 0)
          position[axis] += index;
        given.push_back(elements[position]);
      }
      run->second = move(start, given);
    }
    if (access.givesResult())
      loaded.push_back(run->second[place]);
  }
  return loaded;
}

namespace {
/// How a run travels: as `count` integers of `bits`.
struct Carrier {
  Carrier(const TileAccess &access, int64_t width)
      : element(access.getElementType()), width(width) {
    unsigned elementBits = element.getIntOrFloatBitWidth();
    bits = std::min<unsigned>(width * elementBits,
                              std::max(elementBits, wordBits));
    count = width * elementBits / bits;
  }

  SmallVector<Value> pack(Emitter &emit, ValueRange elements) const {
    bool whole = bits == element.getIntOrFloatBitWidth();
    SmallVector<Value> parts = elements;
    if (!whole)
      parts = emit.packWords(elements);
    for (Value &part : parts)
      part = whole ? emit.bitcast(part, emit.getIntegerType(bits))
                   : emit.resize(part, bits);
    return parts;
  }

  SmallVector<Value> unpack(Emitter &emit, SmallVector<Value> parts) const {
    bool whole = bits == element.getIntOrFloatBitWidth();
    for (Value &part : parts)
      part = whole ? emit.bitcast(part, element) : emit.resize(part, wordBits);
    if (!whole)
      parts = emit.unpackWords(parts, element);
    parts.truncate(width);
    return parts;
  }

  Type element;
  int64_t width;
  unsigned bits, count;
};
} // namespace

/// Stores `stored`, or loads if there is none.
static SmallVector<Value> move(Emitter &emit, const Carrier &carrier,
                               Value pointer, ValueRange stored) {
  Type type = emit.getIntegerType(carrier.bits);
  if (carrier.count > 1)
    type = VectorType::get(carrier.count, type);
  unsigned alignment = carrier.count * carrier.bits / 8;

  if (stored.empty()) {
    Value all = LLVM::LoadOp::create(emit, type, pointer, alignment);
    SmallVector<Value> parts;
    for (unsigned index : llvm::seq(carrier.count))
      parts.push_back(carrier.count == 1
                          ? all
                          : LLVM::ExtractElementOp::create(
                                emit, all, emit.constant(index)));
    return carrier.unpack(emit, parts);
  }
  SmallVector<Value> parts = carrier.pack(emit, stored);
  Value all = parts.front();
  if (carrier.count > 1) {
    all = LLVM::PoisonOp::create(emit, type);
    for (auto [index, part] : llvm::enumerate(parts))
      all =
          LLVM::InsertElementOp::create(emit, all, part, emit.constant(index));
  }
  LLVM::StoreOp::create(emit, all, pointer, alignment);
  return {};
}

/// The same in global memory, `offset` bytes from `pointer`, under a predicate.
/// LLVM would branch round each access. A load that is skipped gives zero.
static SmallVector<Value> moveIf(Emitter &emit, const Carrier &carrier,
                                 Value predicate, Value pointer, int64_t offset,
                                 ValueRange stored) {
  // PTX has no 8-bit registers.
  unsigned registerBits = std::max(carrier.bits, 16u);
  Type type = emit.getIntegerType(registerBits);
  bool loads = stored.empty();
  unsigned count = carrier.count;

  std::string data, constraints, zeroing;
  for (unsigned index : llvm::seq(count)) {
    data += llvm::formatv("{0}${1}", index ? ", " : "", index);
    constraints +=
        ((loads ? "=" : "") + getRegisterConstraint(type) + ",").str();
    zeroing += llvm::formatv("mov.b{0} ${1}, 0;\n\t", registerBits, index);
  }
  constraints += "b,l,~{memory}";
  std::string shape = llvm::formatv(".b{0}", carrier.bits);
  if (count > 1) {
    data = "{" + data + "}";
    shape = ".v" + std::to_string(count) + shape;
  }
  std::string address = llvm::formatv("[${0}+{1}]", count + 1, offset);

  SmallVector<Value> parts;
  if (loads) {
    parts = emit.assembly(llvm::formatv("{0}@${1} ld.global{2} {3}, {4};",
                                        zeroing, count, shape, data, address)
                              .str(),
                          constraints, SmallVector<Type>(count, type),
                          {predicate, pointer});
    for (Value &part : parts)
      part = emit.resize(part, carrier.bits);
    return carrier.unpack(emit, parts);
  }
  for (Value part : carrier.pack(emit, stored))
    parts.push_back(emit.resize(part, registerBits));
  parts.append({predicate, pointer});
  return emit.assembly(
      llvm::formatv("@${0} st.global{1} {2}, {3};", count, shape, address, data)
          .str(),
      constraints, {}, parts);
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

static SmallVector<Value> moveShared(Emitter &emit, const TileAccess &access,
                                     ValueRange stored) {
  SharedAddresses addresses(emit, access, access.threads);
  Carrier carrier(access,
                  getVectorWidth(access, 0, access.getSharedAlignment()));
  return moveRuns(access, stored, 0, carrier.width,
                  [&](const Coordinate &start, ValueRange run) {
                    Value pointer = addresses.getPointer(start[0]);
                    if (AtomicOp atomic = access.getAtomic())
                      return emitAtomic(emit, atomic,
                                        emit.constant(1, emit.getI1Type()),
                                        pointer, 0, run);
                    return move(emit, carrier, pointer, run);
                  });
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

namespace {
class GlobalMover {
public:
  GlobalMover(Emitter &emit, const TileAccess &access, ValueRange stored);
  SmallVector<Value> move();

private:
  /// What exists along one axis, as positions from zero up to `length`.
  struct Axis {
    Value length, viewOrigin, threadOrigin;
    /// In bytes.
    Value stride;
    /// Divides both ends, counted from the tensor's start.
    int64_t divisor;
  };

  using Path = function_ref<SmallVector<Value>()>;
  /// The least and the greatest position of the tile along an axis.
  std::array<int64_t, 2> getCorners(unsigned axis) const;
  Value isInsideAlong(unsigned axis);
  SmallVector<Value> choose(Value condition, Path ifTrue, Path ifFalse);
  SmallVector<Value> moveInside();
  SmallVector<Value> moveAtEdge(int64_t width);
  /// Of the register at `position`, leaving out the unit-stride axis.
  Value getLinePointer(Coordinate position);
  int64_t getBytesInLine(const Coordinate &position) const {
    return unitAxis ? position[*unitAxis] * access.getElementBytes() : 0;
  }

  Emitter &emit;
  const TileAccess &access;
  ValueRange stored;
  std::optional<unsigned> unitAxis;
  int64_t width = 1;
  SmallVector<Axis> axes;
  Value threadAddress;
  std::map<Coordinate, Value> lines;
};
} // namespace

static Value getStride(Emitter &emit, TypedValue<ViewType> tensor,
                       unsigned mode) {
  Type wide = emit.getI64Type();
  if (mode == getUnitStrideMode(tensor))
    return emit.constant(1, wide);
  ArrayRef<int64_t> inner = tensor.getType().getShape().drop_front(mode + 1);
  if (tensor.getDefiningOp<WorkspaceOp>() && ShapedType::isStaticShape(inner))
    return emit.constant(ShapedType::getNumElements(inner), wide);
  return StrideOp::create(emit, wide, tensor, mode);
}

GlobalMover::GlobalMover(Emitter &emit, const TileAccess &access,
                         ValueRange stored)
    : emit(emit), access(access), stored(stored) {
  const ResolvedView &view = access.view;
  unitAxis = getUnitStrideMode(view.root);
  if (unitAxis)
    width = getVectorWidth(access, *unitAxis, view.getRootAlignment());

  SmallVector<Value> origin = emit.getOrigin(view);
  SmallVector<Value> thread =
      emit.evaluate(access.threads, emit.getThread(), view.numAxes);
  Type wide = emit.getI64Type();
  threadAddress = AddressOp::create(emit, wide, view.root, access.isStore());

  for (auto [axis, extent] : llvm::enumerate(view.root.getType().getShape())) {
    Bounds bounds = Bounds::get(emit, view, axis);
    int64_t divisor =
        ShapedType::isStatic(extent) && !hasEdge(view, axis) ? extent : 1;
    Value stride =
        emit.mul(getStride(emit, view.root, axis), access.getElementBytes());
    Value position = emit.createOrFold<arith::ExtSIOp>(
        wide, emit.add(origin[axis], thread[axis]));
    threadAddress = emit.add(
        threadAddress, emit.createOrFold<arith::MulIOp>(position, stride));

    Value start = emit.createOrFold<arith::SubIOp>(origin[axis], bounds.begin);
    axes.push_back({emit.createOrFold<arith::SubIOp>(bounds.end, bounds.begin),
                    start, emit.add(start, thread[axis]), stride, divisor});
  }
}

std::array<int64_t, 2> GlobalMover::getCorners(unsigned axis) const {
  int64_t least = 0, most = 0;
  for (const Coordinate &position : access.registers) {
    least = std::min(least, position[axis]);
    most = std::max(most, position[axis]);
  }
  for (AxisLeaf leaf : access.threads)
    if (leaf.axis == axis)
      (leaf.step < 0 ? least : most) += (leaf.extent - 1) * leaf.step;
  return {least, most};
}

// Comparisons are unsigned, so that a negative position is outside too.
Value GlobalMover::isInsideAlong(unsigned axis) {
  Value inside = emit.constant(1, emit.getI1Type());
  for (int64_t corner : getCorners(axis))
    inside =
        emit.both(inside, emit.below(emit.add(axes[axis].viewOrigin, corner),
                                     axes[axis].length));
  return inside;
}

Value GlobalMover::getLinePointer(Coordinate position) {
  if (unitAxis)
    position[*unitAxis] = 0;
  Value &pointer = lines[position];
  if (!pointer) {
    Value address = threadAddress;
    for (auto [axis, steps] : llvm::zip(axes, position))
      address = emit.add(address, emit.mul(axis.stride, steps));
    pointer = LLVM::IntToPtrOp::create(
        emit,
        emit.getType<LLVM::LLVMPointerType>(
            static_cast<unsigned>(NVVM::NVVMMemorySpace::Global)),
        address);
  }
  return pointer;
}

SmallVector<Value> GlobalMover::moveInside() {
  lines.clear();
  Carrier carrier(access, width);
  return moveRuns(access, stored, unitAxis.value_or(0), width,
                  [&](const Coordinate &start, ValueRange run) {
                    Value pointer = emit.advance(getLinePointer(start),
                                                 getBytesInLine(start));
                    if (AtomicOp atomic = access.getAtomic())
                      return emitAtomic(emit, atomic,
                                        emit.constant(1, emit.getI1Type()),
                                        pointer, 0, run);
                    return ::move(emit, carrier, pointer, run);
                  });
}

SmallVector<Value> GlobalMover::moveAtEdge(int64_t width) {
  lines.clear();
  Carrier carrier(access, width);
  DenseMap<std::pair<size_t, int64_t>, Value> exists;
  auto moveRun = [&](const Coordinate &start, ValueRange run) {
    Value predicate = emit.constant(1, emit.getI1Type());
    for (auto [index, axis] : llvm::enumerate(axes)) {
      Value &known = exists[{index, start[index]}];
      if (!known)
        known =
            emit.below(emit.add(axis.threadOrigin, start[index]), axis.length);
      predicate = emit.both(predicate, known);
    }
    Value pointer = getLinePointer(start);
    int64_t offset = getBytesInLine(start);
    if (!llvm::isInt<32>(offset))
      pointer = emit.advance(pointer, std::exchange(offset, 0));
    if (AtomicOp atomic = access.getAtomic())
      return emitAtomic(emit, atomic, predicate, pointer, offset, run);
    if (auto wait = dyn_cast<WaitCountOp>(access.op)) {
      emitWaitCount(emit, wait, predicate, emit.advance(pointer, offset));
      return SmallVector<Value>();
    }
    return moveIf(emit, carrier, predicate, pointer, offset, run);
  };
  return moveRuns(access, stored, unitAxis.value_or(0), width, moveRun);
}

SmallVector<Value> GlobalMover::choose(Value condition, Path ifTrue,
                                       Path ifFalse) {
  if (matchPattern(condition, m_One()))
    return ifTrue();
  if (matchPattern(condition, m_Zero()))
    return ifFalse();
  SmallVector<Type> types(access.givesResult() ? access.registers.size() : 0,
                          access.getElementType());
  auto branch = scf::IfOp::create(emit, types, condition, /*addThenBlock=*/true,
                                  /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(emit, ifTrue());
  emit.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(emit, ifFalse());
  return branch.getResults();
}

SmallVector<Value> GlobalMover::move() {
  if (isa<WaitCountOp>(access.op))
    return moveAtEdge(1);
  Value inside = emit.constant(1, emit.getI1Type());
  bool hasLines = false;
  for (unsigned axis : llvm::seq<unsigned>(axes.size())) {
    inside = emit.both(inside, isInsideAlong(axis));
    auto [least, most] = getCorners(axis);
    hasLines |= axis != unitAxis && least != most;
  }
  // An edge may cut a run, unless it is known to fall between two.
  int64_t edgeWidth = unitAxis ? std::gcd(width, axes[*unitAxis].divisor) : 1;
  if (edgeWidth == width && !matchPattern(inside, m_One()))
    return moveAtEdge(width);

  auto moveCutRuns = [&] { return moveAtEdge(edgeWidth); };
  return choose(
      inside, [&] { return moveInside(); },
      [&] {
        if (!hasLines)
          return moveCutRuns();
        return choose(
            isInsideAlong(*unitAxis), [&] { return moveAtEdge(width); },
            moveCutRuns);
      });
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

static void lower(const TileAccess &access) {
  Emitter emit(access.op);
  auto move = [&](ValueRange stored) {
    if (!access.isShared())
      return GlobalMover(emit, access, stored).move();
    int64_t width = getVectorWidth(access, 0, access.getSharedAlignment());
    return moveAroundConflicts(emit, access, width, stored, moveShared);
  };
  if (isa<LoadOp>(access.op))
    return access.replace(emit, move({}));

  // The old values of an atomic on a tile have no replicas.
  bool perThread = access.op->hasAttr("per_thread");
  if (access.givesResult() && (access.layout || perThread))
    return access.replace(emit, move(access.getStored(emit)));
  Value owner = access.layout
                    ? isFirstReplica(emit, *access.layout)
                    : ElectOp::create(emit, perThread ? Group::Thread
                                                      : getScope(access.op));
  if (!access.givesResult()) {
    emit.when(owner, [&] { move(access.getStored(emit)); });
    return access.replace(emit, {});
  }
  // Only the elected thread's result counts: see truchet-share-atomics.
  auto branch = scf::IfOp::create(emit, access.getElementType(), owner,
                                  /*addThenBlock=*/true, /*addElseBlock=*/true);
  emit.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(emit, move(access.getStored(emit)));
  emit.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(emit, access.getStored(emit));
  access.replace(emit, branch.getResults());
}

namespace {
struct LowerVectorCopies
    : truchet::impl::LowerVectorCopiesBase<LowerVectorCopies> {
  void runOnOperation() override {
    for (Operation *op : getLoadsAndStores(getOperation())) {
      FailureOr<TileAccess> access = TileAccess::get(op);
      if (failed(access))
        return signalPassFailure();
      lower(*access);
    }
  }
};
} // namespace
