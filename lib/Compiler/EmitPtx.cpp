//===- EmitPtx.cpp - From the llvm dialect to PTX -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "EmitPtx.h"

#include "mlir/Dialect/LLVMIR/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/InstCombine/InstCombine.h"
#include "llvm/Transforms/Scalar/ADCE.h"
#include "llvm/Transforms/Scalar/EarlyCSE.h"
#include "llvm/Transforms/Scalar/LICM.h"
#include "llvm/Transforms/Scalar/LoopPassManager.h"
#include "llvm/Transforms/Scalar/LoopRotation.h"
#include "llvm/Transforms/Scalar/SimplifyCFG.h"

using namespace truchet;

static constexpr llvm::StringLiteral triple = "nvptx64-nvidia-cuda";

static const llvm::Target &getBackend() {
  static const llvm::Target *backend = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // NVPTX offers 32-bit pointers to shared memory only as a global option. It
    // belongs to our own copy of LLVM.
    llvm::cl::getRegisteredOptions()["nvptx-short-ptr"]->addOccurrence(0, "",
                                                                       "true");
    std::string error;
    return llvm::TargetRegistry::lookupTarget(llvm::Triple(triple), error);
  }();
  return *backend;
}

static std::unique_ptr<llvm::TargetMachine>
createMachine(const Target &target) {
  llvm::TargetOptions options;
  // Only what carries the contract flag is fused.
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
  return std::unique_ptr<llvm::TargetMachine>(getBackend().createTargetMachine(
      llvm::Triple(triple), target.ptxTarget,
      "+ptx" + std::to_string(target.ptxVersion), options, std::nullopt,
      std::nullopt, llvm::CodeGenOptLevel::Default));
}

/// Inline assembly may involve a whole warp, so LLVM must not move it into the
/// arms of a branch. MLIR cannot say so, and LLVM does not say so of mma.sync.
static void markConvergent(llvm::CallInst &call) {
  if (auto *code = llvm::dyn_cast<llvm::InlineAsm>(call.getCalledOperand())) {
    if (code->hasSideEffects())
      call.setConvergent();
    else
      call.setDoesNotAccessMemory();
  } else if (call.getCalledOperand()->getName().starts_with("llvm.nvvm.mma.")) {
    call.setConvergent();
    call.getCalledFunction()->setConvergent();
  }
}

static void markConvergent(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction))
        markConvergent(*call);
}

/// The code is already unrolled and in registers, and ptxas optimizes it again.
/// What is left is to tidy the arithmetic and take it out of loops.
static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);

  llvm::LoopPassManager inLoops;
  inLoops.addPass(llvm::LoopRotatePass());
  inLoops.addPass(llvm::LICMPass(llvm::LICMOptions()));

  llvm::FunctionPassManager passes;
  passes.addPass(llvm::SimplifyCFGPass());
  passes.addPass(llvm::EarlyCSEPass());
  passes.addPass(llvm::InstCombinePass());
  passes.addPass(llvm::ADCEPass());
  passes.addPass(llvm::createFunctionToLoopPassAdaptor(std::move(inLoops),
                                                       /*UseMemorySSA=*/true));
  passes.addPass(llvm::SimplifyCFGPass());
  llvm::createModuleToFunctionPassAdaptor(std::move(passes))
      .run(module, modules);
}

/// Whether there is so much integer arithmetic that a long loop must have been
/// unrolled.
static bool hasManyAddresses(llvm::Module &module) {
  using llvm::Instruction;
  constexpr unsigned maxPerBlock = 256;
  auto isCandidate = [](const Instruction &instruction) {
    return instruction.getOpcode() == Instruction::Add ||
           instruction.getOpcode() == Instruction::Mul ||
           llvm::isa<llvm::GetElementPtrInst>(instruction);
  };
  return llvm::any_of(module, [&](const llvm::Function &function) {
    return llvm::any_of(function, [&](const llvm::BasicBlock &block) {
      return llvm::count_if(block, isCandidate) > maxPerBlock;
    });
  });
}

namespace {
/// In LLVM 22 these passes compare each sum and product with those before it,
/// which takes seconds for a few hundred. ptxas tidies addresses too.
struct SkipQuadraticPasses : llvm::OptPassGate {
  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef) const override {
    return pass != "slsr" && pass != "nary-reassociate";
  }
};
} // namespace

static void collectError(const llvm::DiagnosticInfo *diagnostic, void *errors) {
  if (diagnostic->getSeverity() != llvm::DS_Error)
    return;
  llvm::raw_string_ostream stream(*static_cast<std::string *>(errors));
  llvm::DiagnosticPrinterRawOStream printer(stream);
  stream << "; ";
  diagnostic->print(printer);
}

/// The innermost line of a location that may be a chain of calls.
static mlir::Location getOneLine(mlir::Location location) {
  mlir::MLIRContext *context = location.getContext();
  auto place = location->findInstanceOf<mlir::FileLineColRange>();
  if (!place)
    return mlir::UnknownLoc::get(context);
  // ptxas knows no way to put a quotation mark in a string.
  std::string file = place.getFilename().str();
  llvm::replace(file, '"', '\'');
  return mlir::FileLineColLoc::get(context, file, place.getStartLine(),
                                   place.getStartColumn());
}

/// Gives `.loc` directives. Any fuller kind makes ptxas assemble for debugging.
static mlir::LogicalResult addLineInformation(mlir::ModuleOp module) {
  // A directive names one line. The pass crashes on a call site without any.
  // An op on a tile has become many ops, which share its location.
  llvm::DenseMap<mlir::Location, mlir::LocationAttr> lines;
  module.walk([&](mlir::Operation *op) {
    mlir::LocationAttr &line = lines[op->getLoc()];
    if (!line)
      line = getOneLine(op->getLoc());
    op->setLoc(line);
  });
  mlir::PassManager passes(module.getContext());
  passes.enableVerifier(false);
  passes.addPass(mlir::LLVM::createDIScopeForLLVMFuncOpPass(
      {mlir::LLVM::DIEmissionKind::DebugDirectivesOnly}));
  return passes.run(module);
}

mlir::FailureOr<std::string> truchet::emitPtx(mlir::ModuleOp module,
                                              const Target &target,
                                              Output output,
                                              mlir::Location location) {
  mlir::registerBuiltinDialectTranslation(*module.getContext());
  mlir::registerLLVMDialectTranslation(*module.getContext());
  mlir::registerNVVMDialectTranslation(*module.getContext());
  if (mlir::failed(addLineInformation(module)))
    return mlir::failure();

  std::unique_ptr<llvm::TargetMachine> machine = createMachine(target);
  mlir::Builder builder(module);
  module->setAttr(mlir::LLVM::LLVMDialect::getTargetTripleAttrName(),
                  builder.getStringAttr(triple));
  module->setAttr(mlir::LLVM::LLVMDialect::getDataLayoutAttrName(),
                  builder.getStringAttr(
                      machine->createDataLayout().getStringRepresentation()));

  std::string errors;
  SkipQuadraticPasses gate;
  llvm::LLVMContext context;
  context.setDiagnosticHandlerCallBack(collectError, &errors);
  std::unique_ptr<llvm::Module> code =
      mlir::translateModuleToLLVMIR(module, context, "truchet");
  if (!code)
    return mlir::failure();
  markConvergent(*code);
  optimize(*code, *machine);
  if (hasManyAddresses(*code))
    context.setOptPassGate(gate);

  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  if (output == Output::LLVM) {
    stream << *code;
  } else {
    llvm::legacy::PassManager passes;
    machine->addPassesToEmitFile(passes, stream, nullptr,
                                 llvm::CodeGenFileType::AssemblyFile);
    passes.run(*code);
  }
  if (!errors.empty())
    return mlir::emitError(location)
           << "LLVM cannot compile the kernel" << errors;
  return std::string(text);
}
