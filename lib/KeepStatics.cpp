//===- KeepStatics.cpp - libtruchet's statics outlive the exit ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A daemon thread may be compiling or emulating while the process exits, and
// would crash once the statics were destroyed. LLVM's come from its archives,
// so no compiler flag reaches them. The linker sends their registrations here.
//
//===----------------------------------------------------------------------===//

// NOLINTNEXTLINE: the linker chooses the name.
extern "C" int __wrap___cxa_atexit(void (*)(void *), void *, void *) {
  return 0;
}
