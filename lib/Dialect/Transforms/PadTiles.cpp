//===- PadTiles.cpp - Tiles that their threads divide ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Padding lies at the end of an axis, and arithmetic fills it with anything,
// NaN included. So it is dealt with where it could escape: accesses skip it,
// and reductions replace it. A scan needs nothing, since it only looks back.
//
// The pass runs before layouts are inferred, which then see only even shapes.
//
//===----------------------------------------------------------------------===//

#include "Layouts/Rearrange.h"
#include "Padding.h"
#include "truchet/Dialect/Analysis/Convergence.h"
#include "truchet/Dialect/IR/Combiner.h"
#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Dialect/Transforms/Passes.h"
#include "truchet/Dialect/Transforms/Scratch.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <numeric>

namespace truchet {
#define GEN_PASS_DEF_PADTILES
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static RankedTensorType getTileType(Value tile) {
  return cast<RankedTensorType>(tile.getType());
}

static Value makeConstant(ImplicitLocOpBuilder &builder,
                          ArrayRef<int64_t> shape, TypedAttr element) {
  auto type = RankedTensorType::get(shape, element.getType());
  return arith::ConstantOp::create(builder,
                                   DenseElementsAttr::get(type, element));
}

/// Whether each place in a tile of `shape` lies before `extent` along `axis`.
static Value makeMask(ImplicitLocOpBuilder &builder, ArrayRef<int64_t> shape,
                      unsigned axis, int64_t extent) {
  Value places = IotaOp::create(
      builder, RankedTensorType::get(shape[axis], builder.getI32Type()));
  Value mask = arith::CmpIOp::create(
      builder, arith::CmpIPredicate::ult, places,
      makeConstant(builder, shape[axis], builder.getI32IntegerAttr(extent)));
  for (unsigned added : llvm::seq(shape.size())) {
    if (added == axis)
      continue;
    Coordinate grown(getTileType(mask).getShape());
    grown.insert(grown.begin() + added, shape[added]);
    mask = BroadcastOp::create(builder, getTileType(mask).clone(grown), mask,
                               added);
  }
  return mask;
}

/// The element that changes no reduction of this kind.
static TypedAttr getIdentity(Reduction kind, Type type) {
  if (auto real = dyn_cast<FloatType>(type)) {
    const llvm::fltSemantics &format = real.getFloatSemantics();
    return FloatAttr::get(
        type, kind == Reduction::Sum
                  ? APFloat::getZero(format, /*Negative=*/true)
                  : APFloat::getInf(format, kind == Reduction::Max));
  }
  unsigned bits = type.getIntOrFloatBitWidth();
  // Conditions are ordered as if they were unsigned.
  if (kind == Reduction::UMin || (kind == Reduction::Min && bits == 1))
    return IntegerAttr::get(type, APInt::getAllOnes(bits));
  if (kind == Reduction::Min)
    return IntegerAttr::get(type, APInt::getSignedMaxValue(bits));
  if (kind == Reduction::Max && bits != 1)
    return IntegerAttr::get(type, APInt::getSignedMinValue(bits));
  return IntegerAttr::get(type, 0);
}

namespace {
/// Mends the ops of a role whose tiles have been given their padded types.
class Rewriter {
public:
  explicit Rewriter(const Padding &padding) : padding(padding) {}
  void rewrite(Operation *op);
  /// Replaced ops stay until the end, so that `padding` still knows their
  /// results.
  void finish();

private:
  bool isPadded(Value value) const {
    return isa<TensorType>(value.getType()) &&
           getTileType(value).getShape() != padding.getShape(value);
  }
  bool isPadded(Value tile, unsigned axis) const {
    return getTileType(tile).getDimSize(axis) != padding.getShape(tile)[axis];
  }
  void fill(OpOperand &use, TypedAttr element,
            std::optional<unsigned> onlyAxis = std::nullopt);
  bool staysInThreads(Value whole, Value part, ArrayRef<int64_t> offsets) const;
  void moveThroughMemory(Operation *op, ValueRange tiles,
                         ArrayRef<int64_t> shape,
                         function_ref<Value(Value, Value, unsigned)> getView);
  void rewrite(ReduceWithOp op);
  void rewrite(ExtractOp op);
  void rewrite(ConcatOp op);
  void rewrite(FlipOp op);
  void rewrite(ReshapeOp op);

  const Padding &padding;
  SmallVector<std::pair<Operation *, SmallVector<Value>>> replaced;
};
} // namespace

/// Has `use` see `element` in the padding.
void Rewriter::fill(OpOperand &use, TypedAttr element,
                    std::optional<unsigned> onlyAxis) {
  ImplicitLocOpBuilder builder(use.getOwner()->getLoc(), use.getOwner());
  Value tile = use.get();
  ArrayRef<int64_t> shape = getTileType(tile).getShape();
  for (auto [axis, extent] : llvm::enumerate(padding.getShape(tile))) {
    if (extent == shape[axis] || onlyAxis.value_or(axis) != axis)
      continue;
    Value mask = makeMask(builder, shape, axis, extent);
    use.set(arith::SelectOp::create(builder, mask, use.get(),
                                    makeConstant(builder, shape, element)));
  }
}

/// The author's function has no known identity, so one more source says which
/// elements exist.
void Rewriter::rewrite(ReduceWithOp op) {
  Value first = op.getSources().front();
  unsigned axis = op.getAxis();
  if (!isPadded(first, axis))
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  SmallVector<Value> sources = op.getSources();
  sources.push_back(makeMask(builder, getTileType(first).getShape(), axis,
                             padding.getShape(first)[axis]));
  SmallVector<Type> types(op.getResultTypes());
  auto tile = dyn_cast<RankedTensorType>(types.front());
  Type condition = builder.getI1Type();
  types.push_back(tile ? tile.clone(condition) : condition);
  auto masked =
      ReduceWithOp::create(builder, types, sources, axis, op.getCommutative());
  replaced.emplace_back(op, masked.getResults().drop_back());

  Block *body = builder.createBlock(&masked.getCombiner());
  SmallVector<Value> earlier, later;
  for (SmallVector<Value> *side : {&earlier, &later})
    for (Type type : types)
      side->push_back(
          body->addArgument(getElementTypeOrSelf(type), op.getLoc()));
  Value hasEarlier = earlier.pop_back_val(), hasLater = later.pop_back_val();
  SmallVector<Value> both =
      inlineCombiner(builder, op.getCombiner(), earlier, later);
  // In any order that the lowering takes, padding comes before no element.
  for (auto [result, alone] : llvm::zip_equal(both, earlier))
    result = arith::SelectOp::create(builder, hasLater, result, alone);
  both.push_back(hasEarlier);
  CombinedOp::create(builder, both);
}

/// Whether the padded `part` is a slice of the padded `whole` that gives each
/// thread an equal share.
bool Rewriter::staysInThreads(Value whole, Value part,
                              ArrayRef<int64_t> offsets) const {
  for (auto [axis, offset, room, length] :
       llvm::enumerate(offsets, getTileType(whole).getShape(),
                       getTileType(part).getShape())) {
    if ((!isPadded(whole, axis) && !isPadded(part, axis)) ||
        (offset == 0 && length == room))
      continue;
    int64_t period =
        std::lcm(padding.getPeriod(whole, axis), padding.getPeriod(part, axis));
    if (offset + length > room ||
        std::gcd(offset, std::gcd(length, room)) % period != 0)
      return false;
  }
  return true;
}

static Layout getRowMajor(ArrayRef<int64_t> shape) {
  SmallVector<Layout> modes;
  for (auto [extent, stride] : llvm::zip_equal(shape, computeStrides(shape)))
    modes.emplace_back(extent, stride);
  return Layout::fromModes(modes);
}

/// Stores `tiles` in a buffer of `shape`, and loads the result of `op` from it.
/// `getView` is given the buffer, each of these in turn, and its number.
void Rewriter::moveThroughMemory(
    Operation *op, ValueRange tiles, ArrayRef<int64_t> shape,
    function_ref<Value(Value, Value, unsigned)> getView) {
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  Value result = op->getResult(0);
  Type element = getTileType(result).getElementType();
  Type stored = getScratchElement(element);
  Value buffer =
      makeScratch(builder, shape, stored, getRowMajor(shape), "padding");
  for (auto [number, given] : llvm::enumerate(tiles)) {
    Value view = getView(buffer, given, number);
    Value tile = widenForScratch(builder, given);
    StoreOp::create(builder, tile, view)
        .setPadded(getTileType(tile).getShape() !=
                   cast<ViewType>(view.getType()).getShape());
  }
  auto load = LoadOp::create(builder, getTileType(result).clone(stored),
                             getView(buffer, result, tiles.size()));
  load.setPadded(isPadded(result));
  replaced.push_back({op, {narrowFromScratch(builder, load, element)}});
  addRemark(op->getLoc(), "padding",
            "this moves the elements of a padded tile between threads, so they "
            "go through shared memory; load each part in the shape in which it "
            "is used");
}

static Value makeSlice(Operation *before, Value view, ArrayRef<int64_t> offsets,
                       ArrayRef<int64_t> sizes) {
  ImplicitLocOpBuilder builder(before->getLoc(), before);
  return SliceOp::create(
      builder, cast<ViewType>(view.getType()).withShape(sizes), view,
      ValueRange(), ValueRange(), offsets, sizes, ArrayRef<int64_t>());
}

void Rewriter::rewrite(ExtractOp op) {
  if (staysInThreads(op.getSource(), op.getResult(), op.getOffsets()))
    return;
  SmallVector<int64_t> shape = getStagedShape(
      op, padding.getShape(op.getSource()), padding.getShape(op.getResult()));
  moveThroughMemory(op, op->getOperands(), shape,
                    [&](Value buffer, Value tile, unsigned place) {
                      return place == 0 ? buffer
                                        : makeSlice(op, buffer, op.getOffsets(),
                                                    padding.getShape(tile));
                    });
}

void Rewriter::rewrite(ConcatOp op) {
  unsigned axis = op.getAxis();
  SmallVector<Coordinate> offsets;
  Coordinate next(op.getType().getRank(), 0);
  int64_t end = 0;
  bool stays = true;
  for (Value part : op.getParts()) {
    stays &= end == next[axis] && staysInThreads(op.getResult(), part, next);
    offsets.push_back(next);
    next[axis] += padding.getShape(part)[axis];
    end += getTileType(part).getDimSize(axis);
  }
  if (stays && end == op.getType().getDimSize(axis))
    return;
  moveThroughMemory(op, op->getOperands(), padding.getShape(op.getResult()),
                    [&](Value buffer, Value tile, unsigned place) {
                      return place == offsets.size()
                                 ? buffer
                                 : makeSlice(op, buffer, offsets[place],
                                             padding.getShape(tile));
                    });
}

/// It would leave the padding in front.
void Rewriter::rewrite(FlipOp op) {
  unsigned axis = op.getAxis();
  if (!isPadded(op.getSource(), axis))
    return;
  ArrayRef<int64_t> whole = op.getType().getShape();
  ArrayRef<int64_t> part = padding.getShape(op.getResult());
  Coordinate offsets(whole.size(), 0);
  offsets[axis] = whole[axis] - part[axis];
  Value flipped = OpBuilder(op).clone(*op)->getResult(0);
  moveThroughMemory(
      op, flipped, whole, [&](Value buffer, Value tile, unsigned) {
        return tile == flipped ? buffer : makeSlice(op, buffer, offsets, part);
      });
}

void Rewriter::rewrite(ReshapeOp op) {
  Value source = op.getSource(), result = op.getResult();
  // The elements of a group, unless padding lies between them.
  auto count = [&](Value tile, ArrayRef<unsigned> axes) {
    std::optional<int64_t> size = 1;
    for (unsigned axis : axes) {
      if (axis != axes.front() && isPadded(tile, axis))
        return std::optional<int64_t>();
      *size *= getTileType(tile).getDimSize(axis);
    }
    return size;
  };
  if (llvm::all_of(
          getReshapeGroups(padding.getShape(source), padding.getShape(result)),
          [&](const ReshapeGroup &group) {
            std::optional<int64_t> size = count(source, group.from);
            return size && size == count(result, group.to);
          }))
    return;
  int64_t size = ShapedType::getNumElements(padding.getShape(source));
  moveThroughMemory(op, source, size,
                    [&](Value buffer, Value tile, unsigned) -> Value {
                      ImplicitLocOpBuilder builder(op.getLoc(), op);
                      return ComposeOp::create(
                          builder, buffer,
                          LayoutAttr::get(op.getContext(),
                                          getRowMajor(padding.getShape(tile))),
                          /*modes=*/nullptr);
                    });
}

void Rewriter::rewrite(Operation *op) {
  if (llvm::none_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                    [&](Value value) { return isPadded(value); }))
    return;
  Builder builder(op->getContext());
  TypeSwitch<Operation *>(op)
      .Case([](arith::ConstantOp constant) {
        constant.setValueAttr(
            cast<DenseElementsAttr>(constant.getValue())
                .resizeSplat(getTileType(constant.getResult())));
      })
      .Case<LoadOp, StoreOp, AtomicOp>(
          [](auto access) { access.setPadded(true); })
      .Case([&](TakeOp take) {
        ViewType type = take.getType();
        Coordinate shape(type.getShape());
        llvm::copy(take.getIndices().getType().getShape(), shape.begin());
        take.getResult().setType(type.withShape(shape));
        // No entry has this index.
        fill(take.getIndicesMutable(), builder.getI32IntegerAttr(-1));
      })
      .Case([&](ReduceOp reduce) {
        Type element = getElementTypeOrSelf(reduce.getType());
        fill(reduce.getSourceMutable(), getIdentity(reduce.getKind(), element),
             reduce.getAxis());
      })
      .Case([&](VoteOp vote) {
        fill(vote.getSourceMutable(), builder.getBoolAttr(false));
      })
      .Case([&](AssertOp assertion) {
        fill(assertion.getConditionMutable(), builder.getBoolAttr(true));
      })
      .Case([&](PrintOp print) {
        if (!print.getExtents())
          print.setExtents(padding.getShape(print.getValues().front()));
      })
      .Case<ReduceWithOp, ExtractOp, ConcatOp, FlipOp, ReshapeOp>(
          [&](auto each) { rewrite(each); });
}

void Rewriter::finish() {
  for (auto &[op, results] : replaced) {
    op->replaceAllUsesWith(results);
    op->erase();
  }
}

static void addRemarks(const Padding &padding) {
  for (Value tile : padding.getCauses())
    addRemark(
        tile.getLoc(), "padding",
        llvm::formatv(
            "{0} threads cannot share a tile of shape {1} evenly in whole "
            "vectors, so it is padded to {2}; choose a shape, or a number "
            "of warps, that leaves less over",
            getThreadsOf(tile), describeShape(padding.getShape(tile)),
            describeShape(padding.getPaddedShape(tile))));
}

/// Powers of two divide one another, so most roles need no closer look.
static bool hasUnevenTiles(RoleOp role) {
  WalkResult result = role.walk([&](Operation *op) {
    for (Value value : op->getOperands())
      if (auto tile = dyn_cast<RankedTensorType>(value.getType());
          tile && !llvm::isPowerOf2_64(tile.getNumElements() * role.getWarps()))
        return WalkResult::interrupt();
    return WalkResult::advance();
  });
  return result.wasInterrupted();
}

/// Folding has merged equal constants, whose uses may be padded differently.
static void separateConstants(RoleOp role) {
  SetVector<Operation *> constants;
  role.walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands()) {
      Operation *constant = use.get().getDefiningOp();
      if (!isa<TensorType>(use.get().getType()) || !constant ||
          !constant->hasTrait<OpTrait::ConstantLike>())
        continue;
      Operation *copy = OpBuilder(op).clone(*constant);
      copy->setLoc(op->getLoc());
      use.set(copy->getResult(0));
      constants.insert(constant);
    }
  });
  for (Operation *constant : constants)
    if (constant->use_empty())
      constant->erase();
}

static LogicalResult padTiles(RoleOp role) {
  if (!hasUnevenTiles(role))
    return success();
  separateConstants(role);
  Convergence convergence(role);
  bool mayConvert = role->getParentOfType<KernelOp>().getConvertLayouts();
  FailureOr<Padding> padding = Padding::choose(role, [&](Operation *op) {
    return mayConvert && !convergence.findDivergence(op, getScope(op));
  });
  if (failed(padding))
    return failure();
  if (padding->getCauses().empty())
    return success();

  addRemarks(*padding);
  for (Value tile : padding->getTiles())
    tile.setType(getTileType(tile).clone(padding->getPaddedShape(tile)));
  SmallVector<Operation *> ops;
  role.walk([&](Operation *op) { ops.push_back(op); });
  Rewriter rewriter(*padding);
  for (Operation *op : ops)
    rewriter.rewrite(op);
  rewriter.finish();
  return success();
}

namespace {
struct PadTiles : truchet::impl::PadTilesBase<PadTiles> {
  void runOnOperation() override {
    // A flip would turn the padding to the front.
    if (failed(expandFlips(getOperation())))
      return signalPassFailure();
    for (RoleOp role : getOperation().getOps<RoleOp>())
      if (failed(padTiles(role)))
        return signalPassFailure();
  }
};
} // namespace
