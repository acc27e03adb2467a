//===- Diagnostics.cpp - MLIR's diagnostics as text -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ProgramState.h"

#include "llvm/Support/Process.h"
#include "llvm/Support/Regex.h"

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

/// Whether the author wrote the kernel as ops, and so knows MLIR's words.
static bool isInMlir(Location location) {
  auto place = location->findInstanceOf<FileLineColRange>();
  return !place || place.getFilename().getValue().ends_with(".mlir") ||
         place.getFilename() == "<stdin>";
}

/// A type as the language writes it, such as "a tile f16[64, 64]".
static std::string describeType(Type type) {
  if (auto tile = dyn_cast<RankedTensorType>(type))
    return "a tile " + describeType(tile.getElementType()) +
           describeShape(tile.getShape());
  if (auto view = dyn_cast<ViewType>(type))
    return llvm::formatv(
        "a view {0}{1} of {2} memory", describeType(view.getElementType()),
        describeShape(view.getShape()), stringifySpace(view.getSpace()));
  if (std::optional<DataType> element = getDataType(type))
    return getName(*element).str();
  return llvm::formatv("{0}", type);
}

static bool isType(const DiagnosticArgument &argument) {
  return argument.getKind() == DiagnosticArgument::DiagnosticArgumentKind::Type;
}

/// The text of one of the compiler's own messages, with the language's types.
static std::string retellTypes(const Diagnostic &diagnostic) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  for (const DiagnosticArgument &argument : diagnostic.getArguments())
    if (!isType(argument))
      stream << argument;
    else if (Type type = argument.getAsType(); type.isIntOrFloat())
      stream << "'" << describeType(type) << "'";
    else
      stream << describeType(type);
  return text;
}

/// If the message is from a verifier or from the dialect conversion, which
/// speak of ops and operands, what it means to the kernel's author.
static std::optional<std::string> retellVerifier(const Diagnostic &diagnostic) {
  static const llvm::Regex wording("^('[a-z]+\\.([a-z0-9_.]+)' op |operand "
                                   "#|failed to (legalize|material))");
  std::string original = diagnostic.str();
  SmallVector<StringRef> groups;
  if (!wording.match(original, &groups))
    return std::nullopt;

  std::string action = groups[2].empty() ? "code" : groups[2].str();
  llvm::replace(action, '_', ' ');
  std::string text = "the " + action + " on this line cannot be compiled";
  llvm::ListSeparator separator(" and ", /*Prefix=*/" with ");
  for (const DiagnosticArgument &argument : diagnostic.getArguments())
    if (isType(argument))
      text += StringRef(separator).str() + describeType(argument.getAsType());
  return text + "; if the manual allows it, the fault is Truchet's";
}

DiagnosticCollector::DiagnosticCollector(MLIRContext *context)
    : handler(context, [this](Diagnostic &diagnostic) {
        if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
          return;
        Location location = diagnostic.getLocation();
        bool isVerbatim = isInMlir(location);
        std::optional<std::string> retold =
            isVerbatim ? std::nullopt : retellVerifier(diagnostic);
        appendLine(text, location, "error",
                   isVerbatim ? diagnostic.str()
                              : retold.value_or(retellTypes(diagnostic)));
        appendCallers(text, location);
        if (retold) {
          // Whoever works on the compiler needs the verifier's own words.
          if (!llvm::sys::Process::GetEnv("TRUCHET_VERIFY_EACH"))
            return;
          appendLine(text, location, "note", diagnostic.str());
        }
        for (Diagnostic &note : diagnostic.getNotes())
          if (!StringRef(note.str()).starts_with("see current operation"))
            appendLine(text, note.getLocation(), "note", note.str());
      }) {}

llvm::Error DiagnosticCollector::takeError() {
  return llvm::createStringError(std::exchange(text, {}));
}
