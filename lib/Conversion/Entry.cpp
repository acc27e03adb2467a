//===- Entry.cpp - The signature of a kernel's entry ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Conversion/Entry.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace truchet;

/// Whether two ops ask for the same thing, be it to read or to write.
static bool askAlike(Operation *a, Operation *b) {
  if (a->getName() != b->getName() || a->getOperands() != b->getOperands())
    return false;
  return TypeSwitch<Operation *, bool>(a)
      .Case<DimOp, StrideOp>([&](auto op) {
        return op.getMode() == cast<decltype(op)>(b).getMode();
      })
      .Case([&](TensorMapOp map) {
        auto other = cast<TensorMapOp>(b);
        return map.getModes() == other.getModes() &&
               map.getBox() == other.getBox() &&
               map.getSwizzle() == other.getSwizzle() &&
               map.getRowLength() == other.getRowLength() &&
               map.getSliding() == other.getSliding() &&
               map.getRecipe() == other.getRecipe();
      })
      .Default(true);
}

SmallVector<EntryParameter> truchet::getEntryParameters(KernelOp kernel) {
  SmallVector<EntryParameter> parameters;
  for (BlockArgument argument : kernel.getArguments())
    if (!isa<ViewType>(argument.getType()))
      parameters.push_back({argument});

  kernel.walk([&](Operation *op) {
    if (!op->hasTrait<HostValue>() || op->use_empty())
      return;
    auto *same =
        llvm::find_if(parameters, [&](const EntryParameter &parameter) {
          Operation *other = parameter.front().getDefiningOp();
          return other && askAlike(op, other);
        });
    (same == parameters.end() ? parameters.emplace_back() : *same)
        .push_back(op->getResult(0));
  });
  return parameters;
}

std::string truchet::getEntryName(KernelOp kernel) {
  std::string name;
  for (char character : kernel.getName())
    name += llvm::isAlnum(character) ? character : '_';
  // Names that start with an underscore are left to the compiler's own symbols.
  // ptxas declares A7 itself, and the next three are words of PTX.
  static constexpr StringLiteral reserved[] = {"A7", "WARP_SZ", "function_name",
                                               "inlined_at", "vprintf"};
  if (name.empty() || !llvm::isAlpha(name.front()) ||
      llvm::is_contained(reserved, name))
    name.insert(0, "kernel_");
  return name;
}
