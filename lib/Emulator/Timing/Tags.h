//===- Tags.h - Numbers that survive ptxas ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each PTX instruction gets a `.loc` of its own, whose line number is its tag.
// The line table then says which PTX instruction each SASS instruction came
// from. Line information does not change the code that ptxas generates.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_TAGS_H
#define TRUCHET_LIB_EMULATOR_TIMING_TAGS_H

#include "Ptx/Program.h"

#include "llvm/ADT/DenseMap.h"

namespace truchet::emulator::timing {

class Tags {
public:
  explicit Tags(const Program &program);

  /// The module's text, with tags in place of its own line information.
  std::string printPtx() const;

  /// Tags are below this, and 0 stands for none.
  uint32_t size() const { return statements.size(); }
  uint32_t getTag(const Statement &statement) const {
    return tags.lookup(&statement);
  }
  /// Null for a number that is no tag.
  const Statement *getStatement(uint32_t tag) const {
    return tag < statements.size() ? statements[tag] : nullptr;
  }

private:
  void add(const Function &function);

  const Module &module;
  std::vector<const Statement *> statements = {nullptr};
  llvm::DenseMap<const Statement *, uint32_t> tags;
};

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_TAGS_H
