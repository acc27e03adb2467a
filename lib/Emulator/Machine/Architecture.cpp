//===- Architecture.cpp - The emulated chips ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Architecture.h"

#include "llvm/ADT/STLExtras.h"

using namespace truchet::emulator;

llvm::ArrayRef<Architecture> Architecture::getAll() {
  static constexpr Architecture chips[] = {
      {90, 132, 227 << 10, 228 << 10, 2048, 32, 4096},
      {100, 148, 227 << 10, 228 << 10, 2048, 32, 8192},
      {103, 148, 227 << 10, 228 << 10, 2048, 32, 8192},
      // Only its shared memory is known to differ from the rest of its family.
      {107, 148, 227 << 10, 328 << 10, 2048, 32, 8192},
      {120, 170, 99 << 10, 100 << 10, 1536, 24, 1024},
  };
  return chips;
}

/// Leaves the suffix in `name`. Returns 0 unless the name is well formed.
static unsigned consumeSm(llvm::StringRef &name) {
  unsigned sm = 0;
  if (!name.consume_front("sm_") || name.consumeInteger(10, sm) ||
      !llvm::is_contained({"", "a", "f"}, name))
    return 0;
  return sm;
}

const Architecture *Architecture::find(llvm::StringRef name) {
  unsigned sm = consumeSm(name);
  for (const Architecture &chip : getAll())
    if (chip.sm == sm)
      return &chip;
  return nullptr;
}

bool Architecture::runs(llvm::StringRef target) const {
  unsigned wanted = consumeSm(target);
  if (target == "a")
    return wanted == sm;
  if (target == "f" && wanted / 10 != sm / 10)
    return false;
  return wanted && wanted <= sm;
}
