//===- truchet-opt.cpp - Runs passes on MLIR files ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Compiler/Pipeline.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/Transforms/Passes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

int main(int argc, char **argv) {
  mlir::registerCanonicalizer();
  mlir::registerCSE();
  truchet::registerTransformsPasses();
  truchet::registerConversionPasses();
  truchet::registerPipeline();

  mlir::DialectRegistry registry;
  truchet::registerInputDialects(registry);
  registry.insert<mlir::LLVM::LLVMDialect, mlir::NVVM::NVVMDialect>();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Runs Truchet's passes\n", registry));
}
