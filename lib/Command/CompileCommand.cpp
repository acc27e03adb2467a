//===- CompileCommand.cpp - truchet list and truchet compile --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Input.h"
#include "Python.h"
#include "truchet/Bundle/Format.h"
#include "truchet/Compiler/Spills.h"

#include "llvm/Support/raw_ostream.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::command;

Error command::runList(const Invocation &invocation) {
  if (Error error = checkTarget(invocation.options))
    return error;
  Expected<TracedKernel> listing = runFrontEnd(
      invocation, {"list", invocation.options.getLastArgValue(OPT_arch).str()});
  return listing ? writeOutput("-", listing->payload) : listing.takeError();
}

/// Assembles unless there is a cubin already, and passes on ptxas's notes and
/// spills.
static Error addCubin(Input &input) {
  if (!input.bundle.cubin.empty())
    return Error::success();
  Expected<Assembly> assembly = input.assemble();
  if (!assembly)
    return assembly.takeError();
  for (const Assembly::Note &note : assembly->notes)
    errs() << note.location << ": warning: ptxas: " << note.code
           << (note.code.empty() ? "" : ": ") << note.message << "\n";
  std::vector<bundle::Remark> spills;
  remarkOnSpills(*assembly, input.bundle, spills);
  printWarnings(spills);
  append_range(input.bundle.remarks, spills);
  input.bundle.cubin = std::move(assembly->cubin);
  return Error::success();
}

static Expected<std::string> emit(Input &input, StringRef form, bool debug) {
  bool needsSource = form == "mlir" || form == "llvm";
  if ((needsSource && !input.program) || (form == "bundle" && input.module))
    return usageError("cannot make " + form + " from " +
                      (input.module ? "bare PTX" : "a bundle") +
                      "; give the kernel's .py or .mlir file");
  if (form == "mlir")
    return input.program->getText();
  if (form == "llvm") {
    Expected<std::string> text =
        input.program->emitLLVM({input.bundle.arch, debug});
    if (!text)
      return exitWith(ExitStatus::Failure, toString(text.takeError()));
    return text;
  }

  if (Error error = input.compile(debug, /*assemble=*/false))
    return error;
  if (form == "ptx")
    return input.bundle.ptx;
  if (form != "bundle" || input.toolkit.hasPtxas())
    if (Error error = addCubin(input))
      return error;
  if (form == "bundle")
    return serialize(input.bundle);
  if (form == "cubin")
    return input.bundle.cubin;
  Expected<std::string> sass = input.toolkit.disassemble(input.bundle.cubin);
  if (!sass)
    return usageError(toString(sass.takeError()));
  return sass;
}

Error command::runCompile(const Invocation &invocation) {
  const opt::ArgList &options = invocation.options;
  StringRef form = options.getLastArgValue(OPT_emit, "ptx");
  StringRef path = options.getLastArgValue(OPT_output, "-");
  if (!is_contained({"mlir", "llvm", "ptx", "cubin", "sass", "bundle"}, form))
    return usageError(
        "--emit needs mlir, llvm, ptx, cubin, sass or bundle, not '" + form +
        "'");
  if ((form == "cubin" || form == "bundle") && path == "-" &&
      outs().is_displayed())
    return usageError("a " + form + " is binary; name a file with -o");

  Expected<Input> input = Input::read(invocation, CompileOptions().arch);
  if (!input)
    return classify(input.takeError());
  Expected<std::string> output = emit(*input, form, options.hasArg(OPT_debug));
  return output ? writeOutput(path, *output) : classify(output.takeError());
}
