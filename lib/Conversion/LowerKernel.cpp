//===- LowerKernel.cpp - From a kernel to an LLVM entry -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Utils/Emitter.h"
#include "truchet/Conversion/Entry.h"
#include "truchet/Conversion/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Transforms/DialectConversion.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERKERNEL
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static constexpr int tensorMapBytes = 128;
static constexpr int tensorMapAlignment = 64;
/// The period of the widest swizzle.
static constexpr int sharedAlignment = 1024;
static constexpr StringLiteral sharedName = "__truchet_shared";

static bool isTensorMap(const EntryParameter &parameter) {
  return parameter.front().getDefiningOp<TensorMapOp>();
}

static LLVM::LLVMFuncOp createEntry(KernelOp kernel,
                                    ArrayRef<EntryParameter> parameters) {
  Emitter emit(kernel);
  SmallVector<Type> types;
  for (const EntryParameter &parameter : parameters) {
    Type type = parameter.front().getType();
    // Narrow floats come as integers, since NVPTX would declare byte arrays.
    if (type.getIntOrFloatBitWidth() < 32)
      type = emit.getIntegerType(type.getIntOrFloatBitWidth());
    types.push_back(
        isTensorMap(parameter) ? emit.getType<LLVM::LLVMPointerType>() : type);
  }
  auto entry = LLVM::LLVMFuncOp::create(
      emit, getEntryName(kernel),
      LLVM::LLVMFunctionType::get(emit.getType<LLVM::LLVMVoidType>(), types));

  using NVVM::NVVMDialect;
  for (auto [index, parameter] : llvm::enumerate(parameters)) {
    if (!isTensorMap(parameter))
      continue;
    entry.setArgAttr(index, LLVM::LLVMDialect::getByValAttrName(),
                     TypeAttr::get(LLVM::LLVMArrayType::get(emit.getI8Type(),
                                                            tensorMapBytes)));
    entry.setArgAttr(index, LLVM::LLVMDialect::getAlignAttrName(),
                     emit.getI64IntegerAttr(tensorMapAlignment));
    // Without this, taking the address would copy the map to local memory.
    entry.setArgAttr(index, NVVMDialect::getGridConstantAttrName(),
                     emit.getUnitAttr());
  }

  entry->setAttr(NVVMDialect::getKernelFuncAttrName(), emit.getUnitAttr());
  entry->setAttr(
      NVVMDialect::getReqntidAttrName(),
      emit.getDenseI32ArrayAttr(static_cast<int32_t>(*kernel.getThreads())));
  // ptxas ignores setmaxnreg unless it knows the count at entry.
  if (std::optional<uint64_t> registers = kernel.getEntryRegisters())
    entry->setAttr(NVVMDialect::getMaxnregAttrName(),
                   emit.getI32IntegerAttr(*registers));
  if (Attribute ctas = kernel->getAttr(NVVMDialect::getMinctasmAttrName()))
    entry->setAttr(NVVMDialect::getMinctasmAttrName(), ctas);
  std::array<int64_t, 3> cluster = kernel.getCluster();
  if (llvm::product_of(cluster) > 1)
    entry->setAttr(NVVMDialect::getClusterDimAttrName(),
                   emit.getDenseI32ArrayAttr(
                       SmallVector<int32_t>(cluster.begin(), cluster.end())));
  return entry;
}

static void bindParameters(Emitter &emit, ArrayRef<EntryParameter> parameters,
                           ValueRange arguments) {
  SmallVector<Value> maps;
  for (auto [parameter, argument] : llvm::zip(parameters, arguments)) {
    Type type = parameter.front().getType();
    if (isTensorMap(parameter))
      maps.push_back(argument);
    Value bound = isTensorMap(parameter)
                      ? LLVM::PtrToIntOp::create(emit, type, argument)
                      : emit.bitcast(argument, type);
    for (Value value : parameter)
      value.replaceAllUsesWith(bound);
  }
  if (maps.empty())
    return;
  Value thread = NVVM::ThreadIdXOp::create(emit, emit.getI32Type());
  emit.when(emit.equals(thread, 0), [&] {
    // Of nvvm.prefetch, NVPTX emits both a generic and a .param form.
    for (Value map : maps)
      emit.assembly("prefetch.tensormap [$0];", "l", {}, map);
  });
}

static Value getSharedBase(Emitter &emit, ModuleOp module) {
  auto memory = module.lookupSymbol<LLVM::GlobalOp>(sharedName);
  if (!memory) {
    Emitter top(module);
    top.setInsertionPointToStart(module.getBody());
    memory = LLVM::GlobalOp::create(
        top, LLVM::LLVMArrayType::get(top.getI8Type(), 0), /*isConstant=*/false,
        LLVM::Linkage::External, sharedName, /*value=*/Attribute(),
        sharedAlignment, static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
  }
  return LLVM::PtrToIntOp::create(emit, emit.getI32Type(),
                                  LLVM::AddressOfOp::create(emit, memory));
}

template <typename X, typename Y, typename Z>
static Value readAxis(Emitter &emit, uint64_t axis) {
  if (axis == 0)
    return X::create(emit, emit.getI32Type());
  if (axis == 1)
    return Y::create(emit, emit.getI32Type());
  return Z::create(emit, emit.getI32Type());
}

/// Removes the last ops of the dialect, users first.
static LogicalResult lowerRemainder(LLVM::LLVMFuncOp entry) {
  SmallVector<Operation *> ops;
  entry.walk([&](Operation *op) {
    if (isa_and_present<TruchetDialect>(op->getDialect()))
      ops.push_back(op);
  });
  for (Operation *op : llvm::reverse(ops)) {
    Emitter emit(op);
    if (auto block = dyn_cast<BlockIdOp>(op))
      block.replaceAllUsesWith(
          readAxis<NVVM::BlockIdXOp, NVVM::BlockIdYOp, NVVM::BlockIdZOp>(
              emit, block.getAxis()));
    else if (auto size = dyn_cast<GridSizeOp>(op))
      size.replaceAllUsesWith(
          readAxis<NVVM::GridDimXOp, NVVM::GridDimYOp, NVVM::GridDimZOp>(
              emit, size.getAxis()));
    else if (auto base = dyn_cast<SharedBaseOp>(op))
      base.replaceAllUsesWith(
          getSharedBase(emit, entry->getParentOfType<ModuleOp>()));
    else if (auto uniform = dyn_cast<UniformOp>(op))
      uniform.replaceAllUsesWith(uniform.getValue());
    else if (!op->hasTrait<HostCode>() && !isOpTriviallyDead(op))
      return op->emitError()
             << "'" << op->getName() << "' must be lowered before its kernel";
    op->erase();
  }
  return success();
}

static LogicalResult lower(KernelOp kernel) {
  if (!kernel.getThreads())
    return kernel.emitError(
        "the kernel has no threads yet; run truchet-assign-warps");
  SmallVector<EntryParameter> parameters = getEntryParameters(kernel);
  LLVM::LLVMFuncOp entry = createEntry(kernel, parameters);
  Emitter emit(kernel);
  Block *body = entry.addEntryBlock(emit);
  emit.setInsertionPointToEnd(body);
  bindParameters(emit, parameters, body->getArguments());
  body->getOperations().splice(body->end(),
                               kernel.getRegion().front().getOperations());
  LLVM::ReturnOp::create(emit, ValueRange());

  // LLVM allocates a frame only for what the first block asks for.
  for (auto buffer : llvm::to_vector(body->getOps<LLVM::AllocaOp>())) {
    buffer->moveBefore(&body->front());
    if (Operation *size = buffer.getArraySize().getDefiningOp())
      size->moveBefore(buffer);
  }

  LogicalResult result = lowerRemainder(entry);
  if (failed(result))
    entry.erase();
  else
    kernel.erase();
  return result;
}

static LogicalResult convertToLLVM(ModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter converter(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  ub::populateUBToLLVMConversionPatterns(converter, patterns);
  populateNVVMToLLVMConversionPatterns(patterns);

  ConversionTarget target(*context);
  target.addLegalOp<ModuleOp, UnrealizedConversionCastOp>();
  target.addLegalDialect<LLVM::LLVMDialect>();
  target.addDynamicallyLegalDialect<NVVM::NVVMDialect>([](Operation *op) {
    auto assembly = dyn_cast<NVVM::BasicPtxBuilderInterface>(op);
    return !assembly || assembly.hasIntrinsic();
  });
  ConversionConfig config;
  config.foldingMode = DialectConversionFoldingMode::Never;
  if (failed(applyFullConversion(module, target, std::move(patterns), config)))
    return failure();

  SmallVector<UnrealizedConversionCastOp> casts;
  module.walk([&](UnrealizedConversionCastOp cast) { casts.push_back(cast); });
  reconcileUnrealizedCasts(casts);
  return success();
}

namespace {
struct LowerKernel : truchet::impl::LowerKernelBase<LowerKernel> {
  void getDependentDialects(DialectRegistry &registry) const override {
    LowerKernelBase::getDependentDialects(registry);
    registry.insert<cf::ControlFlowDialect>();
  }

  void runOnOperation() override {
    for (KernelOp kernel : llvm::to_vector(getOperation().getOps<KernelOp>()))
      if (failed(lower(kernel)))
        return signalPassFailure();
    if (failed(convertToLLVM(getOperation())))
      signalPassFailure();
  }
};
} // namespace
