//===- Harness.h - Runs PTX on the emulator ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_TEST_UNIT_EMULATOR_HARNESS_H
#define TRUCHET_TEST_UNIT_EMULATOR_HARNESS_H

#include "truchet/Emulator/Emulator.h"

#include <gmock/gmock.h>

namespace truchet::test {

/// An emulator whose context is current.
class Session {
public:
  explicit Session(emulator::Options options = {});
  ~Session();
  /// Null if the PTX does not load.
  CUfunction load(const std::string &ptx);

  std::unique_ptr<emulator::Emulator> emulator;
  const cuda::Driver &driver = emulator::Emulator::getDriver();
};

/// A launch of the kernel that `wrap` makes.
struct Conditions {
  unsigned threads = 32;
  unsigned ctas = 1;
  /// 0 launches without a cluster.
  unsigned cluster = 1;
  emulator::Options options = {.check = true};
  /// Stand before the kernel, and before its body.
  std::string declarations, directives;
  emulator::Labels labels;
  CUtensorMapDataType mapType = CU_TENSOR_MAP_DATA_TYPE_UINT32;
  unsigned boxRows = 8;
};

struct Ran {
  emulator::Results results;
  /// The findings as they are printed.
  std::string text;
  std::string printed;
  std::vector<uint32_t> out;
};

/// Makes a kernel of a body, whose first line is line 1 of the PTX. It has
///
///   %out, %in   4096 words each; those of %out are 0, and word i of %in is i
///   %map        the tensor map of %in as 64 rows of 64, with boxes of 8 by 32
///               and the 128-byte swizzle
///   %s, %bar    32 KiB of dynamic shared memory, and 64 bytes after it
///   %t, %lane, %warp, %cta, %rank, and %first for thread 0
///   %mine, %own the thread's word of %s and of %out
///   %r0-%r31, %d0-%d15, %h0-%h7, %p0-%p7
///
/// `wait(ADDRESS, PARITY);` in the body stands for the loop on an mbarrier.
std::string wrap(const std::string &body, const Conditions &conditions = {});
Ran run(const std::string &body, const Conditions &conditions = {});

/// Tests a faulty kernel and its corrected twin, on several schedules. A line
/// that starts with `-` is only in the first, and one with `+` only in the
/// second. The twin must be silent under `strict`. The faulty kernel must get
/// one finding that names every line marked `// !`, and that has each of
/// `words`.
void expectFault(const std::string &body, const Conditions &conditions,
                 std::vector<emulator::FindingKind> kinds,
                 std::vector<std::string> words = {});

/// Tests a leniency. With the lines that start with `+`, the kernel must get
/// one warning that has `words`; with those that start with `-`, one error.
void expectOnlyWarned(const std::string &body, const Conditions &conditions,
                      const std::string &words,
                      std::vector<emulator::FindingKind> siblingKinds);

} // namespace truchet::test

#endif // TRUCHET_TEST_UNIT_EMULATOR_HARNESS_H
