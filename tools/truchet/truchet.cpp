//===- truchet.cpp - The truchet command ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Command/Main.h"

int main(int argc, char **argv) {
  return truchet::command::main(argc, argv, TRUCHET_BUILD_PYTHON);
}
