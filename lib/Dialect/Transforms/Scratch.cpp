//===- Scratch.cpp - Shared memory that the compiler reuses ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Transforms/Scratch.h"

#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Dialect/IR/View.h"
#include "truchet/Target/Atoms.h"

using namespace mlir;
using namespace truchet;

static constexpr llvm::StringLiteral scratchAttr = "scratch";

/// How far an arena may outgrow its largest buffer to save barriers.
static constexpr int64_t spareBytes = 8192;

int64_t ScratchArena::getOwners() const {
  RoleOp op = role;
  return op.getCopies() * (scope == Group::Warp ? op.getWarps() : 1);
}

bool truchet::isScratch(SharedOp buffer) {
  return buffer->hasAttr(scratchAttr);
}

Type truchet::getScratchElement(Type element) {
  if (element.getIntOrFloatBitWidth() >= CHAR_BIT)
    return element;
  return IntegerType::get(element.getContext(), CHAR_BIT);
}

Value truchet::widenForScratch(ImplicitLocOpBuilder &builder, Value tile) {
  auto type = cast<RankedTensorType>(tile.getType());
  Type stored = getScratchElement(type.getElementType());
  if (stored == type.getElementType())
    return tile;
  Type bits = builder.getIntegerType(type.getElementTypeBitWidth());
  if (bits != type.getElementType())
    tile = arith::BitcastOp::create(builder, type.clone(bits), tile);
  return arith::ExtUIOp::create(builder, type.clone(stored), tile);
}

Value truchet::narrowFromScratch(ImplicitLocOpBuilder &builder, Value tile,
                                 Type element) {
  auto type = cast<RankedTensorType>(tile.getType());
  if (type.getElementType() == element)
    return tile;
  Type bits = builder.getIntegerType(element.getIntOrFloatBitWidth());
  tile = arith::TruncIOp::create(builder, type.clone(bits), tile);
  if (bits == element)
    return tile;
  return arith::BitcastOp::create(builder, type.clone(element), tile);
}

Value truchet::makeScratch(ImplicitLocOpBuilder &builder,
                           ArrayRef<int64_t> shape, Type element,
                           const Layout &layout, StringRef name) {
  Value owner = CopyIdOp::create(builder);
  Operation *here = owner.getDefiningOp();
  ScratchArena arena = {here->getParentOfType<RoleOp>(), getScope(here)};
  if (arena.scope == Group::Warp) {
    Value warps =
        arith::ConstantIntOp::create(builder, arena.role.getWarps(), 32);
    Value first = arith::MulIOp::create(builder, owner, warps);
    owner = arith::AddIOp::create(builder, first, WarpIdOp::create(builder));
  }

  Coordinate whole(shape), sizes(shape), offsets(shape.size() + 1, 0);
  whole.insert(whole.begin(), arena.getOwners());
  sizes.insert(sizes.begin(), 1);
  offsets.front() = ShapedType::kDynamic;
  SmallVector<Layout> modes = {Layout(arena.getOwners(), layout.cosize())};
  if (shape.size() == 1)
    modes.push_back(layout);
  else if (!shape.empty())
    llvm::append_range(modes, layout.getModes());

  ImplicitLocOpBuilder outside(builder.getLoc(), arena.role);
  auto type = builder.getType<ViewType>(whole, element, Space::Shared);
  auto buffer =
      SharedOp::create(outside, type, name,
                       builder.getAttr<LayoutAttr>(Layout::fromModes(modes)),
                       /*swizzle=*/nullptr, /*offset=*/nullptr);
  buffer.setSwizzle(0);
  buffer->setAttr(scratchAttr, builder.getUnitAttr());
  return SliceOp::create(builder, type.withShape(shape), buffer, owner,
                         ValueRange(), offsets, sizes, ArrayRef<int64_t>{0});
}

//===----------------------------------------------------------------------===//
// Lifetimes
//===----------------------------------------------------------------------===//

/// Positions in the list of an arena's buffers.
using BufferSet = llvm::SmallSetVector<unsigned, 4>;

namespace {
struct Buffer {
  SharedOp op;
  Operation *firstStore = nullptr, *firstLoad = nullptr, *last = nullptr;
  /// Those that live at the same time, and so must lie elsewhere.
  BufferSet concurrent;
  /// Those that would cost a barrier unless they lie elsewhere.
  BufferSet adjacent;
  /// For each owner.
  int64_t bytes = 0, offset = 0;
};

/// Follows the accesses to an arena's buffers along every path.
class Lifetimes {
public:
  explicit Lifetimes(const ScratchArena &arena);

  /// In the order of their first stores.
  std::vector<Buffer> buffers;

private:
  /// What has been accessed since the last barrier.
  struct State {
    BufferSet written, read;
  };
  void addAdjacent(unsigned buffer, const State &state);
  void visit(Operation *op, State &state);
  void visitAccess(Operation *op, unsigned buffer, State &state);

  Group scope;
  DenseMap<Operation *, unsigned> bufferOfAccess;
  /// The buffers that are accessed within each op that has regions.
  DenseMap<Operation *, BufferSet> buffersWithin;
  BufferSet live;
};
} // namespace

Lifetimes::Lifetimes(const ScratchArena &arena) : scope(arena.scope) {
  DenseMap<Operation *, unsigned> positions;
  arena.role->walk([&](AccessOpInterface op) {
    for (const Access &access : op.getAccesses()) {
      auto type = dyn_cast<ViewType>(access.storage.getType());
      if (!type || type.getSpace() != Space::Shared || getScope(op) != scope)
        continue;
      auto shared = ResolvedView::getLogical(access.storage)
                        ->root.getDefiningOp<SharedOp>();
      if (!isScratch(shared))
        continue;
      auto [entry, isNew] = positions.try_emplace(shared, buffers.size());
      if (isNew)
        buffers.push_back({.op = shared,
                           .firstStore = op,
                           .bytes = getExtent(shared, /*staged=*/true)});
      Buffer &buffer = buffers[entry->second];
      buffer.last = op;
      if (!access.writes && !buffer.firstLoad)
        buffer.firstLoad = op;
      bufferOfAccess[op] = entry->second;
      for (Operation *outer = op; outer != arena.role;) {
        outer = outer->getParentOp();
        buffersWithin[outer].insert(entry->second);
      }
    }
  });
  State state;
  visit(arena.role, state);
}

void Lifetimes::addAdjacent(unsigned buffer, const State &state) {
  for (unsigned other : state.read) {
    buffers[buffer].adjacent.insert(other);
    buffers[other].adjacent.insert(buffer);
  }
}

void Lifetimes::visitAccess(Operation *op, unsigned index, State &state) {
  Buffer &buffer = buffers[index];
  if (op == buffer.firstStore) {
    addAdjacent(index, state);
    buffer.concurrent.insert_range(live);
    live.insert(index);
    state.written.insert(index);
  } else if (op == buffer.firstLoad) {
    if (state.written.contains(index))
      state = {};
    state.read.insert(index);
  }
  if (op == buffer.last)
    live.remove(index);
}

void Lifetimes::visit(Operation *op, State &state) {
  if (auto access = bufferOfAccess.find(op); access != bufferOfAccess.end())
    return visitAccess(op, access->second, state);
  if (auto barrier = dyn_cast<BarrierOp>(op);
      barrier && barrier.getGroup() >= scope)
    state = {};
  auto within = buffersWithin.find(op);
  if (within == buffersWithin.end())
    return;

  // The ordering analysis compares what precedes a loop with all that is in it.
  bool isLoop = isa<LoopLikeOpInterface>(op);
  if (isLoop)
    for (unsigned buffer : within->second)
      addAdjacent(buffer, state);
  State before = state, inner = state;
  for (Region &region : op->getRegions()) {
    if (!isLoop)
      inner = before;
    for (Operation &nested : region.getOps())
      visit(&nested, inner);
    state.read.insert_range(inner.read);
  }
  // The next trip starts with the buffer that is stored to first.
  if (isLoop)
    addAdjacent(within->second.front(), inner);
}

//===----------------------------------------------------------------------===//
// Placement
//===----------------------------------------------------------------------===//

/// The least offset at which `bytes` overlap none of `others`.
static int64_t findGap(int64_t bytes, SmallVector<const Buffer *> others) {
  llvm::sort(others, [](const Buffer *a, const Buffer *b) {
    return a->offset < b->offset;
  });
  int64_t offset = 0;
  for (const Buffer *other : others)
    if (offset + bytes > other->offset)
      offset =
          std::max<int64_t>(offset, llvm::alignTo(other->offset + other->bytes,
                                                  tmaSharedAlignment));
  return offset;
}

/// Returns where the last buffer ends.
static int64_t assignOffsets(MutableArrayRef<Buffer> buffers, int64_t room) {
  int64_t largest = 0, end = 0;
  for (const Buffer &buffer : buffers)
    largest = std::max(largest, buffer.bytes);
  room = std::min(room, largest + spareBytes);
  for (auto [index, buffer] : llvm::enumerate(buffers)) {
    SmallVector<const Buffer *> avoided;
    auto avoid = [&](const BufferSet &others) {
      for (unsigned other : others)
        if (other < index)
          avoided.push_back(&buffers[other]);
      return findGap(buffer.bytes, avoided);
    };
    int64_t needed = avoid(buffer.concurrent);
    int64_t wished = avoid(buffer.adjacent);
    buffer.offset = wished + buffer.bytes <= room ? wished : needed;
    end = std::max(end, buffer.offset + buffer.bytes);
  }
  return end;
}

static LogicalResult verifyReachedByAll(Operation *op,
                                        const Convergence &convergence) {
  Operation *outer = convergence.findDivergence(op, getScope(op));
  if (!outer)
    return success();
  InFlightDiagnostic error =
      op->emitError() << "this moves elements between threads through shared "
                         "memory, so all the threads that share the tile must "
                         "reach it; move it out of the condition";
  error.attachNote(outer->getLoc()) << "only some threads may enter here";
  return error;
}

/// A manual role gets no barriers from the ordering analysis.
static void addBarriers(const Buffer &buffer, Group scope) {
  for (Operation *op : {buffer.firstStore, buffer.firstLoad}) {
    if (!op)
      continue;
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    BarrierOp::create(
        builder, scope,
        builder.getStringAttr("threads exchange elements through '" +
                              SharedOp(buffer.op).getName() + "'"));
  }
}

static void setOwnerStride(SharedOp buffer, int64_t bytes) {
  SmallVector<Layout, 1> modes = buffer.getLayoutAttr().getValue().getModes();
  modes.front() =
      Layout(modes.front().size(), buffer.getType().getElementsIn(bytes));
  buffer.setLayoutAttr(
      LayoutAttr::get(buffer.getContext(), Layout::fromModes(modes)));
}

/// Makes one buffer of those that are alike and lie in the same place, and lays
/// the rest over `bytes` for each owner.
static void overlay(const ScratchArena &arena, ArrayRef<Buffer> buffers,
                    int64_t bytes) {
  llvm::MapVector<std::tuple<Type, Attribute, int64_t>, SharedOp> distinct;
  for (const Buffer &buffer : buffers) {
    SharedOp op = buffer.op;
    op->removeAttr(scratchAttr);
    setOwnerStride(op, bytes);
    auto [same, isNew] = distinct.try_emplace(
        {op.getType(), op.getLayoutAttr(), buffer.offset}, op);
    if (!isNew) {
      op.replaceAllUsesWith(same->second.getResult());
      op.erase();
    }
  }
  if (distinct.size() == 1)
    return;

  ImplicitLocOpBuilder builder(distinct.front().second.getLoc(), arena.role);
  Coordinate shape = {arena.getOwners(), bytes};
  Layout layout =
      Layout::fromModes({Layout(arena.getOwners(), bytes), Layout(bytes, 1)});
  auto base = SharedOp::create(
      builder,
      builder.getType<ViewType>(shape, builder.getI8Type(), Space::Shared),
      (RoleOp(arena.role).getName() + ".scratch").str(),
      builder.getAttr<LayoutAttr>(layout), /*swizzle=*/nullptr,
      /*offset=*/nullptr);
  base.setSwizzle(0);
  for (auto &[key, op] : distinct)
    OverlayOp::create(builder, op, base, std::get<int64_t>(key),
                      /*staged=*/true);
}

FailureOr<int64_t> ScratchArena::place(int64_t room,
                                       const Convergence &convergence) const {
  std::vector<Buffer> buffers = Lifetimes(*this).buffers;
  if (buffers.empty())
    return 0;
  for (const Buffer &buffer : buffers) {
    if (failed(verifyReachedByAll(buffer.firstStore, convergence)))
      return failure();
    if (RoleOp(role).getManual())
      addBarriers(buffer, scope);
  }
  int64_t bytes = llvm::alignTo(assignOffsets(buffers, room), maxVectorBytes);
  overlay(*this, buffers, bytes);
  return bytes;
}
