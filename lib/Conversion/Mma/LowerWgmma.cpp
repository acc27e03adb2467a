//===- LowerWgmma.cpp - MMAs to wgmma -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The instruction is inline assembly, because the nvvm op takes neither A from
// registers nor a run-time scale-d. To LLVM it then looks synchronous, so reads
// and writes of an accumulator pass through empty assembly that cannot cross
// the waits and fences. If they did cross, ptxas would serialize every MMA.
//
//===----------------------------------------------------------------------===//

#include "Mma/SharedOperand.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/Analysis/Convergence.h"
#include "truchet/Dialect/IR/Mma.h"
#include "truchet/Dialect/IR/MmaInstruction.h"

#include "llvm/ADT/StringExtras.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERWGMMA
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

namespace {
/// The variables that stand for an accumulator.
struct Accumulator {
  Value tile;
  /// False while the accumulator is still zero, whatever its registers hold.
  Value isLive;
};
} // namespace

/// "{$first, ..., $(first + count - 1)}"
static std::string listOperands(unsigned first, unsigned count) {
  return "{" +
         llvm::join(llvm::map_range(
                        llvm::seq(first, first + count),
                        [](unsigned i) { return "$" + std::to_string(i); }),
                    ", ") +
         "}";
}

/// The indices of the values that lie in a block of a tile, in the order in
/// which the instruction's `fragment` lists its registers.
static SmallVector<int64_t> findBlock(const TileLayout &layout,
                                      const Layout &fragment, int64_t row,
                                      int64_t column) {
  Layout values = fragment.getMode(1);
  return llvm::map_to_vector(llvm::seq(values.size()), [&](int64_t value) {
    return *layout.findValue(
        {row + values(value) % wgmmaM, column + values(value) / wgmmaM});
  });
}

namespace {
/// Emits the instructions of one MMA.
struct MmaEmitter {
  /// All the steps along K for one block of the accumulator.
  void emitBlock(int64_t row, int64_t column);
  /// Packs A's registers for the blocks at `row`, a step of K after another.
  SmallVector<Value> packOperandA(int64_t row);
  /// With its shape and types.
  std::string getInstructionName();

  Emitter &emit;
  MmaOp mma;
  MmaTiling tiling;
  const MmaAtom &atom;
  std::optional<SharedOperand> a;
  SharedOperand b;
  Value isLive;
  SmallVector<Value> sums;
  SmallVector<SmallVector<Value>> aWords;
};
} // namespace

SmallVector<Value> MmaEmitter::packOperandA(int64_t row) {
  TileLayout layout = getTileLayout(mma.getA().getType());
  auto elements = UnpackOp::create(emit, mma.getA());
  SmallVector<Value> ordered;
  for (int64_t k = 0; k < layout.getShape()[1]; k += atom.k)
    for (int64_t value : findBlock(layout, atom.getOperandAFragment(), row, k))
      ordered.push_back(elements.getResult(value));
  if (getMmaElementType(mma.getA()) == DataType::F32)
    for (Value &element : ordered)
      element = NVVM::ConvertFloatToTF32Op::create(
          emit, emit.getI32Type(), element, NVVM::FPRoundingMode::RN);
  SmallVector<Value> words = emit.packWords(ordered);
  // They must be written before the fence.
  emit.updateInPlace("", {}, words);
  return words;
}

std::string MmaEmitter::getInstructionName() {
  return llvm::formatv("wgmma.mma_async.sync.aligned.m{0}n{1}k{2}.{3}.{4}.{5}",
                       wgmmaM, tiling.instructionColumns, atom.k,
                       getInfo(atom.accumulator.type).ptxName,
                       getMmaOperandName(getMmaTypes(mma).a),
                       getMmaOperandName(getMmaTypes(mma).b));
}

void MmaEmitter::emitBlock(int64_t row, int64_t column) {
  SmallVector<int64_t> block = findBlock(
      tiling.getAccumulatorLayout(),
      atom.getAccumulatorFragment(tiling.instructionColumns), row, column);
  auto getFirstDescriptor = [&](const SharedOperand &operand) {
    return emit.joinWords(operand.lowWord,
                          llvm::Hi_32(operand.descriptor.encodeWgmma(0)));
  };
  SmallVector<Value> aInputs =
      a ? SmallVector<Value>{getFirstDescriptor(*a)} : aWords[row / wgmmaM];
  SmallVector<Value> inputs = {isLive, getFirstDescriptor(b)};
  inputs.append(aInputs);
  unsigned scaleOperand = 2 * block.size();
  unsigned bOperand = scaleOperand + 1, aOperand = scaleOperand + 2;

  std::string text;
  llvm::raw_string_ostream os(text);
  // A 64-bit sum is one uniform instruction, where two halves take two.
  auto advance = [&](StringRef name, unsigned first, int64_t distance) {
    os << llvm::formatv("\tadd.s64 {0}, ${1}, {2};\n", name, first, distance);
  };
  os << "{\n\t.reg .b64 a, b;\n";
  int64_t steps = cast<ViewType>(mma.getB().getType()).getShape()[0] / atom.k;
  for (int64_t step : llvm::seq(steps)) {
    if (a)
      advance("a", aOperand, a->getAdvance(row, step * atom.k));
    advance("b", bOperand, b.getAdvance(column, step * atom.k));
    unsigned words = (inputs.size() - 2) / steps;
    os << llvm::formatv("\t{0} {1}, {2}, b, {3}", getInstructionName(),
                        listOperands(0, block.size()),
                        a ? "a" : listOperands(aOperand + step * words, words),
                        step == 0 ? "$" + std::to_string(scaleOperand) : "1");
    // Only floats can be negated.
    if (!isInteger(atom.accumulator.type))
      os << ", 1, 1";
    if (atom.allowsMNMajor && a)
      os << ", " << int(a->descriptor.major == Major::MN);
    if (atom.allowsMNMajor)
      os << ", " << int(b.descriptor.major == Major::MN);
    os << ";\n";
  }
  os << "\t}";

  SmallVector<Value> updated = emit.updateInPlace(
      text,
      llvm::map_to_vector(block, [&](int64_t value) { return sums[value]; }),
      inputs);
  for (auto [value, sum] : llvm::zip_equal(block, updated))
    sums[value] = sum;
}

static void write(Emitter &emit, Accumulator accumulator, ValueRange sums) {
  Type type = cast<VariableType>(accumulator.tile.getType()).getValueType();
  SetOp::create(emit, accumulator.tile, PackOp::create(emit, type, sums));
  SetOp::create(emit, accumulator.isLive, emit.constant(1, emit.getI1Type()));
}

/// Writes `tile` to the accumulator here, neither earlier nor later.
static void writePinned(Emitter &emit, Accumulator accumulator, Value tile) {
  write(emit, accumulator,
        emit.updateInPlace("", UnpackOp::create(emit, tile).getResults(), {}));
}

static LogicalResult lowerMma(MmaOp mma, Accumulator accumulator) {
  Emitter emit(mma);
  MmaTiling tiling = MmaTiling::of(mma.getAccumulator());
  auto aView = dyn_cast<ViewType>(mma.getA().getType());
  std::optional<SharedOperand> a;
  if (aView) {
    a = SharedOperand::get(
        emit, mma, mma.getA(), /*kMode=*/1,
        {{tiling.rowGroups, tiling.rows, 0}, {tiling.columnGroups, 0, 0}},
        tiling.rows, wgmmaM);
    if (!a)
      return failure();
  } else if (failed(verifyTileLayout([&] { return mma.emitError(); },
                                     mma.getA().getType()))) {
    return failure();
  }
  FailureOr<SharedOperand> b = SharedOperand::get(
      emit, mma, mma.getB(), /*kMode=*/0,
      {{tiling.rowGroups, 0, 0},
       {tiling.columnGroups, tiling.isRepeated ? 0 : tiling.columns, 1}},
      tiling.columns, tiling.instructionColumns);
  if (failed(b))
    return failure();

  MmaEmitter blocks{
      emit,
      mma,
      tiling,
      getMmaAtom(mma),
      a,
      *b,
      GetOp::create(emit, accumulator.isLive),
      UnpackOp::create(emit, GetOp::create(emit, accumulator.tile))
          .getResults()};
  for (int64_t row = 0; !a && row < tiling.rows; row += wgmmaM)
    blocks.aWords.push_back(blocks.packOperandA(row));
  NVVM::WgmmaFenceAlignedOp::create(emit);
  for (int64_t row = 0; row < tiling.rows; row += wgmmaM)
    for (int64_t column = 0; column < tiling.columns;
         column += tiling.instructionColumns)
      blocks.emitBlock(row, column);
  NVVM::WgmmaGroupSyncAlignedOp::create(emit);
  write(emit, accumulator, blocks.sums);
  return success();
}

/// Whether one of the MMAs on what `load` reads is within two loops or more
/// that do not hold `load` too.
static bool followsNestedLoops(LoadOp load) {
  return llvm::any_of(load->getOperand(0).getUsers(), [&](Operation *user) {
    auto inner = user->getParentOfType<LoopLikeOpInterface>();
    if (!isa<MmaOp>(user) || !inner)
      return false;
    auto outer = inner->getParentOfType<LoopLikeOpInterface>();
    return outer && !outer->isAncestor(load);
  });
}

/// ptxas cannot tell that MMAs in nested loops have ended if the wait is in the
/// outer one. It would serialize them, unless the clearing has its own wait.
static void lowerLoad(LoadOp load, Accumulator accumulator, bool needsWait) {
  Emitter emit(load);
  auto type = cast<ShapedType>(load.getType());
  Value isZero = emit.equals(GetOp::create(emit, accumulator.isLive), 0);
  emit.when(isZero, [&] {
    if (needsWait)
      NVVM::WgmmaWaitGroupSyncOp::create(emit, 0);
    writePinned(emit, accumulator,
                arith::ConstantOp::create(emit, emit.getZeroAttr(type)));
  });
  writePinned(emit, accumulator, GetOp::create(emit, accumulator.tile));
  load.replaceAllUsesWith(GetOp::create(emit, accumulator.tile).getResult());
}

/// New sums that do not follow from the old ones may be computed before the
/// wait. They are moved in by hand, or LLVM would compute them in the registers
/// that an MMA still writes.
static void lowerStore(StoreOp store, Accumulator accumulator, bool wasRead) {
  Emitter emit(store);
  if (wasRead)
    return writePinned(emit, accumulator, store.getValue());
  SmallVector<Value> sums =
      UnpackOp::create(emit, GetOp::create(emit, accumulator.tile))
          .getResults();
  auto stored = UnpackOp::create(emit, store.getValue());
  for (auto [sum, value] : llvm::zip_equal(sums, stored.getResults()))
    sum = emit.updateInPlace("mov.b32 $0, $2;", sum, value).front();
  write(emit, accumulator, sums);
}

/// Whether the op before `user` in its block that uses `accumulator` is a load,
/// with no control flow between.
static bool followsLoad(Operation *user, Value accumulator) {
  for (Operation *op = user->getPrevNode(); op && op->getNumRegions() == 0;
       op = op->getPrevNode())
    if (llvm::is_contained(op->getOperands(), accumulator))
      return isa<LoadOp>(op);
  return false;
}

/// The accumulators that some warps of a warpgroup may access without the
/// others.
static DenseSet<Operation *> findAccessedByLoneWarps(Operation *kernel) {
  DenseSet<Operation *> found;
  kernel->walk([&](RoleOp role) {
    std::optional<Convergence> convergence;
    role.walk([&](AccumulatorOp accumulator) {
      if (!convergence)
        convergence.emplace(role);
      if (llvm::any_of(accumulator->getUsers(), [&](Operation *user) {
            return convergence->findDivergence(user, Group::Warpgroup);
          }))
        found.insert(accumulator);
    });
  });
  return found;
}

/// An access clears an accumulator that is not yet live. If lone warps did so,
/// they would disagree on an MMA's scale-d, so then it `startsLive`.
static LogicalResult lowerAccumulator(AccumulatorOp op, bool startsLive) {
  Emitter emit(op);
  auto declare = [&](Type type) -> Value {
    return VariableOp::create(emit, emit.getType<VariableType>(type));
  };
  Type type = RankedTensorType::get(
      op.getType().getShape(), op.getType().getElementType(),
      emit.getAttr<LayoutAttr>(
          MmaTiling::of(op).getAccumulatorLayout().toLayout()));
  Accumulator accumulator{declare(type), declare(emit.getI1Type())};
  SetOp::create(emit, accumulator.isLive, emit.constant(0, emit.getI1Type()));
  if (startsLive)
    writePinned(emit, accumulator,
                arith::ConstantOp::create(emit, emit.getZeroAttr(type)));

  DenseSet<Operation *> readFirst, afterNestedLoops;
  for (Operation *user : op->getUsers()) {
    if (followsLoad(user, op))
      readFirst.insert(user);
    if (auto load = dyn_cast<LoadOp>(user); load && followsNestedLoops(load))
      afterNestedLoops.insert(user);
  }
  for (Operation *user : llvm::to_vector(op->getUsers())) {
    auto mma = dyn_cast<MmaOp>(user);
    auto load = dyn_cast<LoadOp>(user);
    auto store = dyn_cast<StoreOp>(user);
    if (mma) {
      if (failed(lowerMma(mma, accumulator)))
        return failure();
    } else if (load && load.getType() == type) {
      lowerLoad(load, accumulator, afterNestedLoops.contains(load));
    } else if (store && store.getValue().getType() == type) {
      lowerStore(store, accumulator, /*wasRead=*/readFirst.contains(store));
    } else {
      return user->emitError()
             << "an accumulator can only be used by MMAs, and by "
                "loads and stores of "
             << type;
    }
    user->erase();
  }
  op.erase();
  return success();
}

namespace {
struct LowerWgmma : truchet::impl::LowerWgmmaBase<LowerWgmma> {
  void runOnOperation() override {
    if (failed(verifyAccumulatorsSuitWgmma(getOperation())))
      return signalPassFailure();
    DenseSet<Operation *> alone = findAccessedByLoneWarps(getOperation());
    SmallVector<AccumulatorOp> accumulators;
    SmallVector<WaitOp> waits;
    getOperation().walk([&](Operation *op) {
      if (auto accumulator = dyn_cast<AccumulatorOp>(op))
        accumulators.push_back(accumulator);
      if (auto wait = dyn_cast<WaitOp>(op);
          wait && wait.getQueue() == Queue::Mma)
        waits.push_back(wait);
    });
    for (WaitOp wait : waits) {
      Emitter emit(wait);
      NVVM::WgmmaWaitGroupSyncOp::create(emit, wait.getPending());
      wait.erase();
    }
    for (AccumulatorOp accumulator : accumulators)
      if (failed(lowerAccumulator(accumulator, alone.contains(accumulator))))
        return signalPassFailure();
  }
};
} // namespace
