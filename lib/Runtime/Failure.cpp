//===- Failure.cpp - Why a call did not run -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Runtime/Failure.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::runtime;

char Failure::ID;

void Failure::log(raw_ostream &os) const {
  if (!location.empty())
    os << location << ": error: ";
  os << text;
}

std::error_code Failure::convertToErrorCode() const {
  return inconvertibleErrorCode();
}

Error runtime::fail(Failure::Kind kind, const Twine &message) {
  return make_error<Failure>(kind, message.str());
}
