//===- Diagnostics.cpp - MLIR's diagnostics as text -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ProgramState.h"

using namespace mlir;
using namespace truchet;

std::string truchet::describeLocation(Location location) {
  auto place = location->findInstanceOf<FileLineColRange>();
  if (!place)
    return "<unknown>:0:0";
  return llvm::formatv("{0}:{1}:{2}", place.getFilename().getValue(),
                       place.getStartLine(), place.getStartColumn());
}

static void appendLine(std::string &text, Location location, StringRef severity,
                       StringRef message) {
  text += llvm::formatv("{0}{1}: {2}: {3}", text.empty() ? "" : "\n",
                        describeLocation(location), severity, message);
}

static void appendCallers(std::string &text, Location location) {
  auto call = location->findInstanceOf<CallSiteLoc>();
  if (!call)
    return;
  appendCallers(text, call.getCallee());
  appendLine(text, call.getCaller(), "note", "called from here");
  appendCallers(text, call.getCaller());
}

DiagnosticCollector::DiagnosticCollector(MLIRContext *context)
    : handler(context, [this](Diagnostic &diagnostic) {
        if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
          return;
        appendLine(text, diagnostic.getLocation(), "error", diagnostic.str());
        appendCallers(text, diagnostic.getLocation());
        for (Diagnostic &note : diagnostic.getNotes())
          if (!StringRef(note.str()).starts_with("see current operation"))
            appendLine(text, note.getLocation(), "note", note.str());
      }) {}

llvm::Error DiagnosticCollector::takeError() {
  return llvm::createStringError(std::exchange(text, {}));
}
