//===- Awaited.cpp - Barriers in the author's words -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Emulator/Awaited.h"

#include "llvm/ADT/Twine.h"

using namespace llvm;
using namespace truchet;

StringRef emulator::describeUnit(StringRef unit) {
  return unit == "shared memory" ? "shared memory/L1" : unit;
}

std::string emulator::describeAwaited(StringRef object) {
  auto [owner, event] = object.rsplit('.');
  // A ring with more than two holders numbers its later barriers.
  event = event.rtrim("0123456789");
  if (event == "full" || event == "loaded")
    return ("'" + owner + "'").str();
  if (event == "empty")
    return ("a free stage of '" + owner + "'").str();
  if (event == "multiplied")
    return "its MMAs";
  bool isPhrase = object.contains(' ') || object == "TMA";
  return isPhrase ? describeUnit(object).str() : ("'" + object + "'").str();
}
