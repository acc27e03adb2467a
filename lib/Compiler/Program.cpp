//===- Program.cpp - From the dialect to a bundle -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "EmitPtx.h"
#include "InsertStamps.h"
#include "LaunchDescription.h"
#include "ProgramState.h"
#include "RemarkCollector.h"
#include "truchet/Compiler/Pipeline.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace truchet;

std::unique_ptr<MLIRContext> truchet::createContext() {
  DialectRegistry registry;
  registerInputDialects(registry);
  auto context =
      std::make_unique<MLIRContext>(registry, MLIRContext::Threading::DISABLED);
  context->loadAllAvailableDialects();
  context->printOpOnDiagnostic(false);
  return context;
}

std::string truchet::getDisabledHints() {
  return llvm::sys::Process::GetEnv("TRUCHET_DISABLE_HINTS").value_or("");
}

Program::Program(std::unique_ptr<State> state) : state(std::move(state)) {}
Program::Program(Program &&) noexcept = default;
Program &Program::operator=(Program &&) noexcept = default;
Program::~Program() = default;

static KernelOp getKernel(ModuleOp module) {
  return *module.getOps<KernelOp>().begin();
}

/// The launches of a program are kernels named `x`, `x.2` and so on.
static StringRef getProgramName(KernelOp kernel) {
  return kernel.getName().split('.').first;
}

static LogicalResult checkLaunches(ModuleOp module) {
  KernelOp first = getKernel(module);
  for (KernelOp kernel : module.getOps<KernelOp>())
    if (kernel.getFunctionType() != first.getFunctionType() ||
        kernel.getArgAttrsAttr() != first.getArgAttrsAttr())
      return kernel.emitError()
             << "this is a launch of '" << getProgramName(first)
             << "', so it must have the same arguments as the first";
  return success();
}

/// Erases every kernel but the launches of the program called `name`.
static LogicalResult selectKernel(ModuleOp module, StringRef name,
                                  Location file) {
  SmallVector<StringRef> names;
  for (Operation &op : llvm::make_early_inc_range(module.getOps())) {
    auto kernel = dyn_cast<KernelOp>(op);
    if (!kernel)
      return op.emitError() << "expected a 'truchet.kernel', but found '"
                            << op.getName() << "'";
    if (!llvm::is_contained(names, getProgramName(kernel)))
      names.push_back(getProgramName(kernel));
    if (!name.empty() && getProgramName(kernel) != name)
      kernel.erase();
  }
  if (name.empty() ? names.size() == 1 : llvm::is_contained(names, name))
    return checkLaunches(module);
  if (names.empty())
    return emitError(file, "the file holds no 'truchet.kernel'");
  if (name.empty())
    return emitError(file, "the file holds several kernels; name one of ")
           << llvm::join(names, ", ");
  return emitError(file, "the file holds no kernel '")
         << name << "'; name one of " << llvm::join(names, ", ");
}

llvm::Expected<Program> Program::parse(llvm::MemoryBufferRef source,
                                       StringRef kernel) {
  auto state = std::make_unique<State>();
  state->context = createContext();
  MLIRContext *context = state->context.get();
  DiagnosticCollector diagnostics(context);

  // The parser needs a terminator, and bytecode an alignment, that a copy has.
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(source.getBuffer(),
                                           source.getBufferIdentifier()),
      llvm::SMLoc());
  state->module = parseSourceFile<ModuleOp>(sources, context);
  Location file =
      FileLineColLoc::get(context, source.getBufferIdentifier(), 1, 1);
  if (!state->module || failed(selectKernel(*state->module, kernel, file)))
    return diagnostics.takeError();
  return Program(std::move(state));
}

std::string Program::getText() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  state->module->print(stream, OpPrintingFlags().assumeVerified());
  if (!StringRef(text).ends_with("\n"))
    text += '\n';
  return text;
}

std::string Program::getBytecode() const {
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  // It fails only for a version of the format that it is asked for.
  (void)writeBytecodeToFile(*state->module, stream);
  return bytes;
}

std::vector<bundle::Parameter> Program::getParameters() const {
  return describeParameters(getKernel(*state->module));
}

static LogicalResult runStage(ModuleOp module,
                              function_ref<void(OpPassManager &)> addPasses) {
  PassManager passes(module->getName());
  passes.enableVerifier(
      llvm::sys::Process::GetEnv("TRUCHET_VERIFY_EACH").has_value());
  checkPassOrder(passes);
  addPasses(passes);
  return passes.run(module);
}

static LogicalResult setTarget(ModuleOp module, StringRef arch) {
  for (KernelOp kernel : module.getOps<KernelOp>()) {
    kernel.setArch(arch);
    if (failed(verify(kernel)))
      return failure();
  }
  return success();
}

llvm::Expected<int64_t>
Program::countSharedBytes(const CompileOptions &options) const {
  DiagnosticCollector diagnostics(state->context.get());
  OwningOpRef<ModuleOp> copy = state->module->clone();
  auto schedule = [&](OpPassManager &passes) {
    addPreparationPasses(passes, options.debug);
    addSchedulingPasses(passes);
  };
  if (failed(setTarget(*copy, options.arch)) ||
      failed(runStage(*copy, schedule)))
    return diagnostics.takeError();
  int64_t most = 0;
  for (KernelOp kernel : copy->getOps<KernelOp>())
    most = std::max<int64_t>(most, *kernel.getSharedBytes());
  return most;
}

/// Consumes `module`. The bundle's `ptx` holds the output, whatever its kind.
static FailureOr<bundle::Bundle> build(ModuleOp module,
                                       const CompileOptions &options,
                                       Output output,
                                       bundle::StampPlan *stamps) {
  // LLVM would act on the module's attributes.
  module->setDiscardableAttrs(ArrayRef<NamedAttribute>());
  if (failed(setTarget(module, options.arch)))
    return failure();
  SmallVector<KernelOp, 2> kernels(module.getOps<KernelOp>());
  if (stamps)
    llvm::for_each(kernels, addStampArgument);
  bundle::Bundle bundle;
  bundle.name = getProgramName(kernels.front());
  bundle.arch = options.arch;
  bundle.parameters = describeParameters(kernels.front());
  std::vector<bundle::LaunchStep> launches(kernels.size());
  RemarkCollector collector(module.getContext(), bundle.remarks);

  auto prepare = [&](OpPassManager &passes) {
    addPreparationPasses(passes, options.debug);
  };
  auto lower = [&](OpPassManager &passes) {
    addLoweringPasses(passes, options.debug, options.disabledHints);
  };
  if (failed(runStage(module, prepare)))
    return failure();
  for (auto [kernel, launch] : llvm::zip(kernels, launches))
    if (failed(describeHostCode(kernel, bundle, launch)))
      return failure();
  if (failed(runStage(module, addSchedulingPasses)))
    return failure();
  for (auto [kernel, launch] : llvm::zip(kernels, launches))
    describeSchedule(kernel, bundle, launch);
  if (stamps) {
    for (auto [kernel, launch] : llvm::zip(kernels, launches)) {
      insertStamps(kernel, *stamps);
      // Its time would include the end of the launch before it.
      launch.isDependent = false;
    }
  }
  if (failed(runStage(module, lower)))
    return failure();
  for (auto [kernel, launch] : llvm::zip(kernels, launches)) {
    describeEntry(kernel, bundle, launch);
    bundle.steps.emplace_back(std::move(launch));
  }

  Location location = kernels.front().getLoc();
  if (failed(runStage(module, addFinalPasses)))
    return failure();
  FailureOr<std::string> text =
      emitPtx(module, *lookupTarget(options.arch), output, location);
  if (failed(text))
    return failure();
  bundle.ptx = std::move(*text);
  return bundle;
}

static llvm::Expected<bundle::Bundle>
buildCopy(ModuleOp module, const CompileOptions &options, Output output,
          bundle::StampPlan *stamps = nullptr) {
  DiagnosticCollector diagnostics(module.getContext());
  OwningOpRef<ModuleOp> copy = module.clone();
  FailureOr<bundle::Bundle> bundle = build(*copy, options, output, stamps);
  if (failed(bundle))
    return diagnostics.takeError();
  return std::move(*bundle);
}

llvm::Expected<std::string>
Program::emitLLVM(const CompileOptions &options) const {
  llvm::Expected<bundle::Bundle> bundle =
      buildCopy(*state->module, options, Output::LLVM);
  if (!bundle)
    return bundle.takeError();
  return std::move(bundle->ptx);
}

llvm::Expected<bundle::Bundle>
Program::compile(const CompileOptions &options,
                 bundle::StampPlan *stamps) const {
  return buildCopy(*state->module, options, Output::Ptx, stamps);
}
