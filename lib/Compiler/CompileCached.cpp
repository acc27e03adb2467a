//===- CompileCached.cpp - Compiles through the cache ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Compiler/Cache.h"
#include "truchet/Compiler/Spills.h"

using namespace llvm;
using namespace truchet;

Expected<bundle::Bundle> truchet::compileCached(const Program &program,
                                                const CompileOptions &options,
                                                const Toolkit *toolkit,
                                                const Cache &cache) {
  std::string ptxas = toolkit ? toolkit->identifyPtxas(options.arch) : "";
  // The binding makes a new option a compile error until the key has it.
  const auto &[arch, debug, disabledHints] = options;
  std::string key =
      Cache::makeKey({program.getBytecode(), arch, debug ? "debug" : "",
                      disabledHints, ptxas});
  if (std::optional<bundle::Bundle> cached = cache.load(key))
    return std::move(*cached);

  Expected<bundle::Bundle> bundle = program.compile(options);
  if (!bundle)
    return bundle;
  if (!ptxas.empty()) {
    Expected<Assembly> assembly =
        toolkit->assemble(bundle->ptx, bundle->arch, bundle->name + ".ptx");
    if (assembly.errorIsA<RefusedPtx>())
      return assembly.takeError();
    if (!assembly) {
      consumeError(assembly.takeError());
      return bundle;
    }
    remarkOnSpills(*assembly, *bundle, bundle->remarks);
    bundle->cubin = std::move(assembly->cubin);
  }
  cache.store(key, *bundle);
  return bundle;
}
