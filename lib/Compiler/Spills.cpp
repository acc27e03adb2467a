//===- Spills.cpp - ptxas's spills as remarks -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Compiler/Spills.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;

void truchet::remarkOnSpills(const Assembly &assembly,
                             std::vector<bundle::Remark> &remarks) {
  constexpr StringLiteral kind = "spill";
  std::erase_if(remarks, [&](const bundle::Remark &remark) {
    return remark.kind == kind;
  });
  for (const Assembly::Entry &entry : assembly.entries) {
    if (entry.spillStoreBytes == 0 && entry.spillLoadBytes == 0)
      continue;
    std::string message = formatv(
        "'{0}' spills registers to local memory ({1} bytes of stores and {2} "
        "of "
        "loads); use smaller tiles, or give the role that holds them more "
        "warps or registers",
        entry.name, entry.spillStoreBytes, entry.spillLoadBytes);
    remarks.push_back({.kind = kind.str(),
                       .message = std::move(message),
                       .location = entry.location,
                       .isWarning = true});
  }
}
