//===- FlowGraph.cpp - The basic blocks of the SASS -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/FlowGraph.h"

#include "llvm/ADT/STLExtras.h"

#include <map>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

static bool endsBlock(SassKind kind) {
  return kind == SassKind::Branch || kind == SassKind::Call ||
         kind == SassKind::Return || kind == SassKind::Exit;
}

/// A condition may also be an operand, as in `BRA.U !UP0, target`.
static bool fallsThrough(const SassInstruction &last) {
  if (!endsBlock(last.kind) || last.isPredicated)
    return true;
  llvm::StringRef operands = last.operands;
  if (last.kind == SassKind::Call)
    return last.targets.empty();
  if (last.kind == SassKind::Exit)
    return operands.contains('P');
  return last.getMnemonic() == "BRA" && !operands.starts_with("`");
}

std::vector<uint32_t>
timing::findLeaders(llvm::ArrayRef<SassInstruction> code) {
  std::vector<uint32_t> leaders = {0};
  for (auto [index, instruction] : llvm::enumerate(code)) {
    llvm::append_range(leaders, instruction.targets);
    if (endsBlock(instruction.kind))
      leaders.push_back(index + 1);
  }
  llvm::sort(leaders);
  leaders.erase(llvm::unique(leaders), leaders.end());
  return leaders;
}

llvm::Expected<std::vector<FlowNode>>
timing::buildFlowGraph(llvm::ArrayRef<SassInstruction> code) {
  constexpr size_t maxNodes = 1 << 18, maxCallDepth = 16;
  // Where each call under way returns to.
  using Stack = llvm::SmallVector<uint32_t, 2>;
  std::vector<uint32_t> leaders = findLeaders(code);
  std::vector<FlowNode> nodes;
  std::vector<Stack> stacks;
  std::map<std::pair<uint32_t, Stack>, uint32_t> known;
  auto getNode = [&](uint32_t first, const Stack &stack) {
    auto [it, isNew] = known.try_emplace({first, stack}, nodes.size());
    if (isNew) {
      auto next = llvm::upper_bound(leaders, first);
      nodes.push_back(
          {first, next == leaders.end() ? uint32_t(code.size()) : *next});
      stacks.push_back(stack);
    }
    return it->second;
  };

  getNode(0, {});
  for (size_t index = 0; index < nodes.size(); ++index) {
    Stack stack = stacks[index];
    if (nodes.size() > maxNodes || stack.size() > maxCallDepth)
      return llvm::createStringError(
          "its calls are recursive, or nested too deeply to follow");
    uint32_t end = nodes[index].end;
    auto link = [&](uint32_t target) {
      if (target >= code.size())
        return;
      uint32_t successor = getNode(target, stack);
      nodes[index].successors.push_back(successor);
    };
    const SassInstruction &last = code[end - 1];
    nodes[index].exits = last.kind == SassKind::Exit;
    if (fallsThrough(last))
      link(end);
    if (last.kind == SassKind::Call)
      stack.push_back(end);
    else if (last.kind == SassKind::Return && !stack.empty())
      link(stack.pop_back_val());
    for (uint32_t target : last.targets)
      link(target);
  }
  return nodes;
}
