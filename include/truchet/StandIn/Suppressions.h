//===- Suppressions.h - Silences known findings -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_STANDIN_SUPPRESSIONS_H
#define TRUCHET_STANDIN_SUPPRESSIONS_H

#include "truchet/Emulator/Results.h"

namespace truchet::stand_in {

/// Reads a kind as JSON spells it.
std::optional<emulator::FindingKind> parseKind(llvm::StringRef name);

/// Whether the kind says that the emulator could not go on, and so nothing
/// about the program.
bool leavesUnjudged(emulator::FindingKind kind);

/// The rules of a suppression file, each a line `KIND FILE[:LINE]`.
class Suppressions {
public:
  /// The error's message is a whole diagnostic, `FILE:LINE:COL: error: ...`.
  static llvm::Expected<Suppressions> parse(llvm::StringRef text,
                                            llvm::StringRef fileName);

  /// Whether a rule has the finding's kind and one of its places.
  bool matches(const emulator::Finding &finding) const;

private:
  struct Rule {
    bool matches(const emulator::Location &location) const;

    emulator::FindingKind kind;
    /// The last components of a path.
    std::string file;
    /// 0 for any.
    unsigned line = 0;
  };
  std::vector<Rule> rules;
};

} // namespace truchet::stand_in

#endif // TRUCHET_STANDIN_SUPPRESSIONS_H
