//===- LowerDebug.cpp - Prints and assertions -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// They become calls of vprintf and __assertfail, which the driver links in (PTX
// Writer's Guide to Interoperability, "System Calls").
//
//===----------------------------------------------------------------------===//

#include "Memory/TileAccess.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/IR/Actors.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERDEBUG
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

namespace {
class DebugLowering {
public:
  explicit DebugLowering(ModuleOp module)
      : module(module), symbols(module),
        pointer(LLVM::LLVMPointerType::get(module.getContext())) {}

  void lower(PrintOp op);
  void lower(AssertOp op);

private:
  Value getString(Emitter &emit, StringRef text);
  void call(Emitter &emit, StringRef name, Type result, ValueRange arguments);
  void print(Emitter &emit, StringRef format, ValueRange arguments);

  ModuleOp module;
  SymbolTable symbols;
  Type pointer;
  llvm::StringMap<LLVM::GlobalOp> strings;
};
} // namespace

Value DebugLowering::getString(Emitter &emit, StringRef text) {
  LLVM::GlobalOp &global = strings[text];
  if (!global) {
    std::string bytes = text.str() + '\0';
    OpBuilder detached(module.getContext());
    global = LLVM::GlobalOp::create(
        detached, emit.getLoc(),
        LLVM::LLVMArrayType::get(emit.getI8Type(), bytes.size()),
        /*isConstant=*/true, LLVM::Linkage::Internal, "__truchet_text",
        emit.getStringAttr(bytes), /*alignment=*/1,
        static_cast<unsigned>(NVVM::NVVMMemorySpace::Global));
    symbols.insert(global, module.begin());
  }
  return LLVM::AddrSpaceCastOp::create(emit, pointer,
                                       LLVM::AddressOfOp::create(emit, global));
}

void DebugLowering::call(Emitter &emit, StringRef name, Type result,
                         ValueRange arguments) {
  Operation *existing = symbols.lookup(name);
  auto callee = dyn_cast_if_present<LLVM::LLVMFuncOp>(existing);
  if (!callee) {
    // A kernel of this name has to give way.
    if (existing)
      (void)symbols.renameToUnique(existing, {&symbols});
    OpBuilder detached(module.getContext());
    callee = LLVM::LLVMFuncOp::create(
        detached, emit.getUnknownLoc(), name,
        LLVM::LLVMFunctionType::get(result,
                                    llvm::to_vector(arguments.getTypes())));
    symbols.insert(callee, module.begin());
  }
  LLVM::CallOp::create(emit, callee, arguments);
}

/// `arguments` are i64 or f64, which vprintf reads from a buffer.
void DebugLowering::print(Emitter &emit, StringRef format,
                          ValueRange arguments) {
  Value buffer = LLVM::ZeroOp::create(emit, pointer);
  if (!arguments.empty()) {
    // Allocated once, however often a loop prints.
    Emitter early = emit;
    Operation *parent = emit.getInsertionBlock()->getParentOp();
    early.setInsertionPointToStart(
        &parent->getParentOfType<KernelOp>().getRegion().front());
    buffer = LLVM::AllocaOp::create(early, pointer, early.getI64Type(),
                                    early.constant(arguments.size()));
  }
  for (auto [index, argument] : llvm::enumerate(arguments))
    LLVM::StoreOp::create(emit, argument, emit.advance(buffer, 8 * index));
  call(emit, "vprintf", emit.getI32Type(), {getString(emit, format), buffer});
}

static Value promote(Emitter &emit, Value value, bool isUnsigned = false) {
  Type type = value.getType();
  if (type.getIntOrFloatBitWidth() == 64)
    return value;
  if (isa<FloatType>(type))
    return arith::ExtFOp::create(emit, emit.getF64Type(), value);
  if (isUnsigned || type.isInteger(1))
    return emit.resize(value, 64);
  return emit.createOrFold<arith::ExtSIOp>(emit.getI64Type(), value);
}

/// With enough digits to tell any two values of the type apart.
static StringRef getConversion(Type type, bool isUnsigned) {
  if (type.isInteger())
    return isUnsigned ? "%llu" : "%lld";
  return type.isF64() ? "%.17g" : type.isF32() ? "%.9g" : "%.5g";
}

void DebugLowering::lower(PrintOp op) {
  Emitter emit(op);
  std::string format;
  for (char character : op.getLabel())
    format.append(character == '%' ? 2 : 1, character ? character : ' ');

  auto isUnsigned = [&](int64_t position) {
    return op.getUnsignedValues() &&
           llvm::is_contained(*op.getUnsignedValues(), position);
  };
  ValueRange values = op.getValues();
  if (values.empty() || !isa<RankedTensorType>(values[0].getType())) {
    emit.when(ElectOp::create(emit, getElectorate(op)), [&] {
      SmallVector<Value> arguments;
      for (auto [index, value] : llvm::enumerate(values)) {
        format += ((format.empty() ? "" : " ") +
                   getConversion(value.getType(), isUnsigned(index)))
                      .str();
        arguments.push_back(promote(emit, value, isUnsigned(index)));
      }
      print(emit, format + "\n", arguments);
    });
    return;
  }

  TileLayout layout = getTileLayout(values[0].getType());
  unsigned rank = layout.getShape().size();
  format +=
      "[" + llvm::join(SmallVector<StringRef>(rank, "%lld"), ", ") + "] = " +
      getConversion(getElementTypeOrSelf(values[0]), isUnsigned(0)).str() +
      "\n";
  emit.when(isFirstReplica(emit, layout), [&] {
    SmallVector<Value> thread =
        emit.evaluate(layout.getThreads(), emit.getThread(), rank);
    for (auto [index, element] :
         llvm::enumerate(UnpackOp::create(emit, values[0]).getElements())) {
      SmallVector<Value> arguments;
      Value exists = emit.constant(1, emit.getI1Type());
      for (auto [axis, start, offset] :
           llvm::enumerate(thread, layout.getValueCoordinate(index))) {
        Value place = emit.add(start, offset);
        arguments.push_back(promote(emit, place));
        if (std::optional<ArrayRef<int64_t>> extents = op.getExtents())
          exists = emit.both(
              exists, emit.below(place, emit.constant((*extents)[axis])));
      }
      arguments.push_back(promote(emit, element, isUnsigned(0)));
      emit.when(exists, [&] { print(emit, format, arguments); });
    }
  });
}

void DebugLowering::lower(AssertOp op) {
  Emitter emit(op);
  Value holds = op.getCondition();
  if (isa<RankedTensorType>(holds.getType())) {
    ValueRange elements = UnpackOp::create(emit, holds).getElements();
    holds = elements.front();
    for (Value element : elements.drop_front())
      holds = emit.both(holds, element);
  }
  auto place = op.getLoc()->findInstanceOf<FileLineColLoc>();
  emit.when(emit.equals(holds, 0), [&] {
    call(emit, "__assertfail", emit.getType<LLVM::LLVMVoidType>(),
         {getString(emit, op.getMessage()),
          getString(emit, place ? place.getFilename().getValue() : ""),
          emit.constant(place ? place.getLine() : 0),
          getString(emit, op->getParentOfType<KernelOp>().getName()),
          /*size of a character*/ emit.constant(1, emit.getI64Type())});
  });
}

static bool lacksLayout(Type type) {
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile && !tile.getEncoding();
}

namespace {
struct LowerDebug : truchet::impl::LowerDebugBase<LowerDebug> {
  void runOnOperation() override {
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) {
      if (op->hasTrait<DebugOnly>())
        ops.push_back(op);
    });
    DebugLowering lowering(getOperation());
    for (Operation *op : ops) {
      if (llvm::any_of(op->getOperandTypes(), lacksLayout)) {
        op->emitError("the tile has no layout; run truchet-infer-layouts");
        return signalPassFailure();
      }
      TypeSwitch<Operation *>(op).Case<PrintOp, AssertOp>(
          [&](auto debugOp) { lowering.lower(debugOp); });
      op->erase();
    }
  }
};
} // namespace
