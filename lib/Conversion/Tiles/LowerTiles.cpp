//===- LowerTiles.cpp - From tiles to registers ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A tile becomes the elements that one thread holds, in the order of its
// layout's values. 16-bit floats travel in pairs, as they do in the hardware's
// registers: otherwise each loop that carries one would split and rejoin them.
//
//===----------------------------------------------------------------------===//

#include "Tiles/Combiners.h"
#include "Tiles/Floats.h"
#include "Tiles/Shuffles.h"
#include "truchet/Conversion/Passes.h"

#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Transforms/DialectConversion.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERTILES
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

using Elements = SmallVector<Value>;

static bool isTile(Type type) { return isa<RankedTensorType>(type); }

static bool isPaired(Type type) {
  return isTile(type) &&
         isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(type)) &&
         getTileLayout(type).getNumValues() % 2 == 0;
}

static Elements toElements(Emitter &emit, Type type, ValueRange registers) {
  if (!isPaired(type))
    return registers;
  Elements elements;
  for (Value pair : registers)
    elements.append({emit.getHalf(pair, 0), emit.getHalf(pair, 1)});
  return elements;
}

static Elements toRegisters(Emitter &emit, Type type,
                            ArrayRef<Value> elements) {
  if (!isPaired(type))
    return Elements(elements);
  Elements pairs;
  for (size_t index = 0; index < elements.size(); index += 2)
    pairs.push_back(emit.makePair(elements[index], elements[index + 1]));
  return pairs;
}

//===----------------------------------------------------------------------===//
// Ops with one result, from their operand's elements to their result's
//===----------------------------------------------------------------------===//

static Elements repeat(Value element, Type tile) {
  return Elements(getTileLayout(tile).getNumValues(), element);
}

static Elements lower(Emitter &emit, SplatOp op, ArrayRef<Value> source) {
  return repeat(source.front(), op.getType());
}

static Elements lower(Emitter &emit, ub::PoisonOp op, ArrayRef<Value>) {
  return repeat(ub::PoisonOp::create(emit, getElementTypeOrSelf(op.getType())),
                op.getType());
}

static Elements lower(Emitter &emit, IotaOp op, ArrayRef<Value>) {
  TileLayout layout = getTileLayout(op.getType());
  Value start = emit.evaluate(layout.getThreads(), emit.getThread(), 1)[0];
  Elements elements;
  for (int64_t value : llvm::seq(layout.getNumValues()))
    elements.push_back(emit.add(start, layout.getValueCoordinate(value)[0]));
  return elements;
}

static Elements lower(Emitter &emit, arith::ConstantOp op, ArrayRef<Value>) {
  auto element =
      cast<SplatElementsAttr>(op.getValue()).getSplatValue<TypedAttr>();
  return repeat(arith::ConstantOp::create(emit, element), op.getType());
}

/// Picks each element of the result from where `trace` puts it in the source.
/// Both count from the thread's own first element.
template <typename Op>
static Elements gather(Op op, ArrayRef<Value> source,
                       function_ref<void(Coordinate &)> trace) {
  TileLayout from = getTileLayout(op.getSource().getType());
  TileLayout to = getTileLayout(op.getType());
  Elements elements;
  for (int64_t value : llvm::seq(to.getNumValues())) {
    Coordinate place = to.getValueCoordinate(value);
    trace(place);
    elements.push_back(source[*from.findValue(place)]);
  }
  return elements;
}

static Elements lower(Emitter &, BroadcastOp op, ArrayRef<Value> source) {
  return gather(op, source, [&](Coordinate &place) {
    place.erase(place.begin() + op.getAxis());
  });
}

static Elements lower(Emitter &, ExtractOp op, ArrayRef<Value> source) {
  return gather(op, source, [&](Coordinate &place) {
    for (auto [index, offset] : llvm::zip(place, op.getOffsets()))
      index += offset;
  });
}

static Elements lower(Emitter &, TransposeOp op, ArrayRef<Value> source) {
  return gather(op, source, [&](Coordinate &place) {
    for (auto [axis, index] : llvm::zip(op.getOrder(), Coordinate(place)))
      place[axis] = index;
  });
}

static Elements lower(Emitter &, ConcatOp op, ArrayRef<Value> source) {
  TileLayout whole = getTileLayout(op.getType());
  Elements elements(whole.getNumValues());
  for (auto [type, offsets] :
       llvm::zip_equal(op->getOperandTypes(), op.getOffsets())) {
    TileLayout part = getTileLayout(type);
    for (int64_t value : llvm::seq(part.getNumValues())) {
      Coordinate place = part.getValueCoordinate(value);
      place[op.getAxis()] += offsets[op.getAxis()];
      elements[*whole.findValue(place)] = source.consume_front();
    }
  }
  return elements;
}

template <typename Op>
static Lines getLines(Emitter &emit, Op op, ArrayRef<Value> source) {
  return {emit, getTileLayout(op.getSource().getType()), unsigned(op.getAxis()),
          source};
}

static Elements lower(Emitter &emit, ReduceOp op, ArrayRef<Value> source) {
  return getLines(emit, op, source)
      .reduce(op.getKind(), op->getParentOfType<KernelOp>().getTarget());
}

static Elements lower(Emitter &emit, CumsumOp op, ArrayRef<Value> source) {
  return getLines(emit, op, source).accumulate();
}

static Elements lower(Emitter &emit, PickOp op, ArrayRef<Value> source) {
  return getLines(emit, op, source).pick(op.getIndex());
}

static Elements lower(Emitter &emit, VoteOp, ArrayRef<Value> source) {
  return {isAnyInWarp(emit, source)};
}

static std::optional<ShufflePlan> getShufflePlan(ConvertLayoutOp op) {
  return ShufflePlan::get(getTileLayout(op.getSource().getType()),
                          getTileLayout(op.getType()));
}

static Elements lower(Emitter &emit, ConvertLayoutOp op,
                      ArrayRef<Value> source) {
  return convertInWarp(emit, *getShufflePlan(op), source);
}

static Elements lower(Emitter &, PackOp, ArrayRef<Value> source) {
  return Elements(source);
}

//===----------------------------------------------------------------------===//
// Patterns
//===----------------------------------------------------------------------===//

namespace {
template <typename Op>
struct LowerByElements : OpConversionPattern<Op> {
  using OpConversionPattern<Op>::OpConversionPattern;
  using Adaptor = typename OpConversionPattern<Op>::OneToNOpAdaptor;

  LogicalResult
  matchAndRewrite(Op op, Adaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Emitter emit(op.getLoc(), rewriter);
    Elements source;
    for (auto [type, registers] :
         llvm::zip(op->getOperandTypes(), adaptor.getOperands()))
      source.append(toElements(emit, type, registers));
    rewriter.replaceOpWithMultiple(
        op, {toRegisters(emit, op.getType(), lower(emit, op, source))});
    return success();
  }
};

/// For reductions and scans with the author's function.
template <typename Op>
struct LowerCombining : OpConversionPattern<Op> {
  using OpConversionPattern<Op>::OpConversionPattern;
  using Adaptor = typename OpConversionPattern<Op>::OneToNOpAdaptor;

  LogicalResult
  matchAndRewrite(Op op, Adaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Emitter emit(op.getLoc(), rewriter);
    std::vector<Lines> sources;
    for (auto [type, registers] :
         llvm::zip(op->getOperandTypes(), adaptor.getOperands()))
      sources.emplace_back(emit, getTileLayout(type), op.getAxis(),
                           toElements(emit, type, registers));
    SmallVector<Elements> results = combineLines(emit, op, sources);
    for (auto [type, result] : llvm::zip(op->getResultTypes(), results))
      result = toRegisters(emit, type, result);
    rewriter.replaceOpWithMultiple(op, std::move(results));
    return success();
  }
};

/// For ops that keep the order of a thread's elements.
template <typename Op>
struct KeepRegisters : OpConversionPattern<Op> {
  using OpConversionPattern<Op>::OpConversionPattern;
  using Adaptor = typename OpConversionPattern<Op>::OneToNOpAdaptor;

  LogicalResult
  matchAndRewrite(Op op, Adaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    rewriter.replaceOpWithMultiple(op, {adaptor.getSource()});
    return success();
  }
};

struct LowerUnpack : OpConversionPattern<UnpackOp> {
  using OpConversionPattern::OpConversionPattern;

  LogicalResult
  matchAndRewrite(UnpackOp op, OneToNOpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Emitter emit(op.getLoc(), rewriter);
    rewriter.replaceOp(
        op, toElements(emit, op.getTile().getType(), adaptor.getTile()));
    return success();
  }
};

struct LowerElementwise : OpTraitConversionPattern<OpTrait::Elementwise> {
  using OpTraitConversionPattern::OpTraitConversionPattern;

  /// Whether one instruction does `op` for both elements of a pair.
  static bool worksOnPairs(Operation *op) {
    if (auto select = dyn_cast<arith::SelectOp>(op))
      return !isTile(select.getCondition().getType());
    return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp,
               arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp,
               arith::MinNumFOp, math::AbsFOp, math::FmaOp>(op);
  }

  LogicalResult
  matchAndRewrite(Operation *op, ArrayRef<ValueRange> operands,
                  ConversionPatternRewriter &rewriter) const override {
    Emitter emit(op->getLoc(), rewriter);
    Type tile = op->getResult(0).getType();
    bool pairs = isPaired(tile) && worksOnPairs(op);
    SmallVector<Elements> inputs;
    for (auto [type, registers] : llvm::zip(op->getOperandTypes(), operands))
      inputs.push_back(pairs ? Elements(registers)
                             : toElements(emit, type, registers));

    SmallVector<Elements> outputs(op->getNumResults());
    int64_t count = getTileLayout(tile).getNumValues() / (pairs ? 2 : 1);
    for (int64_t index : llvm::seq(count)) {
      Operation *copy = op->clone();
      for (auto [operand, input] : llvm::zip(copy->getOpOperands(), inputs))
        operand.set(input[isTile(operand.get().getType()) ? index : 0]);
      for (auto [result, output] : llvm::zip(copy->getResults(), outputs)) {
        Type element = getElementTypeOrSelf(result);
        result.setType(pairs ? VectorType::get(2, element) : element);
        output.push_back(result);
      }
      rewriter.insert(copy);
    }
    if (!pairs)
      for (auto [type, output] : llvm::zip(op->getResultTypes(), outputs))
        output = toRegisters(emit, type, output);
    rewriter.replaceOpWithMultiple(op, std::move(outputs));
    return success();
  }
};
} // namespace

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// Whether `op` leaves each element in its thread.
static bool layoutsMatch(Operation *op) {
  if (auto concat = dyn_cast<ConcatOp>(op))
    return llvm::all_of(
        llvm::zip_equal(op->getOperandTypes(), concat.getOffsets()),
        [&](auto pair) {
          TileLayout part = getTileLayout(std::get<0>(pair));
          return part == getTileLayout(concat.getType())
                             .extract(std::get<1>(pair), part.getShape());
        });
  if (!isa<TileLayoutOpInterface>(op) || !isPure(op) ||
      !isTile(op->getResult(0).getType()))
    return true;
  TileLayout from = getTileLayout(op->getOperand(0).getType());
  TileLayout to = getTileLayout(op->getResult(0).getType());
  return TypeSwitch<Operation *, bool>(op)
      .Case([&](BroadcastOp op) { return from == to.dropAxis(op.getAxis()); })
      .Case([&](ExtractOp op) {
        return to == from.extract(op.getOffsets(), to.getShape());
      })
      .Case<PickOp, ReduceOp, ReduceWithOp>(
          [&](auto op) { return to == from.dropAxis(op.getAxis()); })
      .Case([&](ReshapeOp) { return to == from.reshape(to.getShape()); })
      .Case([&](TransposeOp op) { return to == from.permute(op.getOrder()); })
      .Default(true);
}

template <typename Op>
static LogicalResult checkWithinWarp(Op op, StringRef verb) {
  TileLayout layout = getTileLayout(op->getOperand(0).getType());
  if (layout.getLaneBits(op.getAxis()))
    return success();
  return op.emitError()
         << "cannot " << verb << " along axis " << op.getAxis()
         << ", which layout " << layout.toLayout().str()
         << " spreads over several warps; give the tile a layout that keeps "
            "it in one, or go through shared memory";
}

static LogicalResult check(Operation *op) {
  for (Type type : op->getResultTypes())
    if (isTile(type) && !cast<RankedTensorType>(type).getEncoding())
      return op->emitError("the tile has no layout; run truchet-infer-layouts");
  if (auto constant = dyn_cast<arith::ConstantOp>(op);
      constant && isTile(constant.getType()) &&
      !isa<SplatElementsAttr>(constant.getValue()))
    return op->emitError("a constant tile must hold one value throughout");
  if (!layoutsMatch(op))
    return op->emitError("the layouts of the operand and the result do not "
                         "match; leave one out");

  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<ReduceOp, ReduceWithOp>(
          [](auto op) { return checkWithinWarp(op, "reduce"); })
      .Case<CumsumOp, ScanWithOp>(
          [](auto op) { return checkWithinWarp(op, "scan"); })
      .Case([](PickOp op) { return checkWithinWarp(op, "index"); })
      .Case([](ConvertLayoutOp op) -> LogicalResult {
        if (getShufflePlan(op))
          return success();
        return op.emitError("shuffles cannot make this conversion; run "
                            "truchet-expand-conversions");
      })
      .Default(success());
}

namespace {
struct LowerTiles : truchet::impl::LowerTilesBase<LowerTiles> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (kernel
            .walk<WalkOrder::PreOrder>(
                [](Operation *op) { return WalkResult(check(op)); })
            .wasInterrupted())
      return signalPassFailure();

    TypeConverter converter;
    converter.addConversion([](Type type) { return type; });
    converter.addConversion(
        [](RankedTensorType tile, SmallVectorImpl<Type> &types) {
          int64_t count = getTileLayout(tile).getNumValues();
          if (isPaired(tile))
            types.append(count / 2, VectorType::get(2, tile.getElementType()));
          else
            types.append(count, tile.getElementType());
          return success();
        });

    ConversionTarget target(getContext());
    target.markUnknownOpDynamicallyLegal([](Operation *op) {
      return llvm::none_of(op->getOperandTypes(), isTile) &&
             llvm::none_of(op->getResultTypes(), isTile);
    });

    RewritePatternSet patterns(&getContext());
    patterns.add<LowerByElements<SplatOp>, LowerByElements<ub::PoisonOp>,
                 LowerByElements<IotaOp>, LowerByElements<arith::ConstantOp>,
                 LowerByElements<BroadcastOp>, LowerByElements<ExtractOp>,
                 LowerByElements<TransposeOp>, LowerByElements<ReduceOp>,
                 LowerByElements<CumsumOp>, LowerByElements<PickOp>,
                 LowerByElements<VoteOp>, LowerByElements<ConcatOp>,
                 LowerByElements<PackOp>, LowerCombining<ReduceWithOp>,
                 LowerCombining<ScanWithOp>, LowerByElements<ConvertLayoutOp>,
                 KeepRegisters<ReshapeOp>, KeepRegisters<WithLayoutOp>,
                 LowerUnpack, LowerElementwise>(converter, &getContext());
    scf::populateSCFStructuralTypeConversions(converter, patterns);

    ConversionConfig config;
    config.foldingMode = DialectConversionFoldingMode::Never;
    if (failed(
            applyFullConversion(kernel, target, std::move(patterns), config)))
      return signalPassFailure();
    pairRoundings(kernel);
    widenPairs(kernel);
  }
};
} // namespace
