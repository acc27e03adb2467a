//===- Main.h - The truchet command -----------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_COMMAND_MAIN_H
#define TRUCHET_COMMAND_MAIN_H

namespace truchet::command {

/// Runs the `truchet` command and returns its exit status. `buildPython` is the
/// interpreter to use for .py input when none is installed beside the command.
int main(int argc, char **argv, const char *buildPython);

} // namespace truchet::command

/// The same for pip's launcher, which looks it up by name.
extern "C" int truchetCommandMain(int argc, char **argv);

#endif // TRUCHET_COMMAND_MAIN_H
