//===- Remarks.cpp - Stating costly decisions -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/Remarks.h"

#include "mlir/IR/Remarks.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace truchet;

static remark::RemarkOpts getOptions(StringRef kind) {
  return remark::RemarkOpts::name(kind).category(remarkCategory);
}

void truchet::addRemark(Location location, StringRef kind,
                        const Twine &message) {
  remark::passed(location, getOptions(kind)) << StringRef(message.str());
}

void truchet::addWarningRemark(Location location, StringRef kind,
                               const Twine &message) {
  remark::missed(location, getOptions(kind)) << StringRef(message.str());
}

std::string truchet::describeLine(Location other, Location here) {
  auto place = other->findInstanceOf<FileLineColRange>();
  if (!place)
    return "an unknown line";
  std::string line = "line " + std::to_string(place.getStartLine());
  auto origin = here->findInstanceOf<FileLineColRange>();
  if (origin && origin.getFilename() == place.getFilename())
    return line;
  return line + " of " +
         llvm::sys::path::filename(place.getFilename().getValue()).str();
}
