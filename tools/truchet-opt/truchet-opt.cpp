//===- truchet-opt.cpp - Runs passes on MLIR files ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Compiler/Pipeline.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/Transforms/Passes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

/// Runs the passes that `flags` name, and checks their order.
static mlir::LogicalResult run(llvm::StringRef inputName,
                               llvm::StringRef outputName,
                               mlir::DialectRegistry &registry,
                               const mlir::MlirOptMainConfig &flags) {
  mlir::MlirOptMainConfig config = flags;
  config.setPassPipelineSetupFn([&](mlir::PassManager &passes) {
    truchet::checkPassOrder(passes);
    return flags.setupPassPipeline(passes);
  });

  std::string error;
  auto input = mlir::openInputFile(inputName, &error);
  auto output = input ? mlir::openOutputFile(outputName, &error) : nullptr;
  if (!output) {
    llvm::errs() << error << '\n';
    return mlir::failure();
  }
  if (mlir::failed(
          mlir::MlirOptMain(output->os(), std::move(input), registry, config)))
    return mlir::failure();
  output->keep();
  return mlir::success();
}

int main(int argc, char **argv) {
  mlir::registerCanonicalizer();
  mlir::registerCSE();
  truchet::registerTransformsPasses();
  truchet::registerConversionPasses();
  truchet::registerPipeline();

  mlir::DialectRegistry registry;
  truchet::registerInputDialects(registry);
  registry.insert<mlir::LLVM::LLVMDialect, mlir::NVVM::NVVMDialect>();
  auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv, "Runs Truchet's passes\n", registry);
  auto flags = mlir::MlirOptMainConfig::createFromCLOptions();
  if (flags.shouldShowDialects() || flags.shouldListPasses())
    return mlir::asMainReturnCode(
        mlir::MlirOptMain(argc, argv, input, output, registry));
  llvm::InitLLVM init(argc, argv);
  return mlir::asMainReturnCode(run(input, output, registry, flags));
}
