//===- Spills.cpp - ptxas's spills as remarks -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Compiler/Spills.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;

static ArrayRef<std::string> findPeakPressure(const bundle::Bundle &bundle,
                                              StringRef entry) {
  for (const auto &step : bundle.steps)
    if (const auto *launch = std::get_if<bundle::LaunchStep>(&step);
        launch && launch->entry == entry)
      return launch->peakPressure;
  return {};
}

void truchet::remarkOnSpills(const Assembly &assembly,
                             const bundle::Bundle &bundle,
                             std::vector<bundle::Remark> &remarks) {
  constexpr StringLiteral kind = "spill";
  std::erase_if(remarks, [&](const bundle::Remark &remark) {
    return remark.kind == kind;
  });
  for (const Assembly::Entry &entry : assembly.entries) {
    if (entry.spillStoreBytes == 0 && entry.spillLoadBytes == 0)
      continue;
    ArrayRef<std::string> peak = findPeakPressure(bundle, entry.name);
    std::string message = formatv(
        "'{0}' spills registers to local memory ({1} bytes of stores and {2} "
        "of loads){3}; use fewer or smaller tiles, or give the role that holds "
        "them more warps or registers",
        entry.name, entry.spillStoreBytes, entry.spillLoadBytes,
        peak.empty() ? "" : ", and the most tiles are live here");
    if (peak.empty())
      peak = entry.location;
    remarks.push_back({.kind = kind.str(),
                       .message = std::move(message),
                       .location = peak.front(),
                       .callers = peak.drop_front().vec(),
                       .isWarning = true});
  }
}
