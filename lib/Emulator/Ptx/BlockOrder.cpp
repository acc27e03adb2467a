//===- BlockOrder.cpp - An order that reunites lanes ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Ptx/BlockOrder.h"

#include "llvm/ADT/SCCIterator.h"
#include "llvm/ADT/STLExtras.h"

using namespace truchet;

namespace {
struct Node {
  llvm::SmallVector<Node *, 2> successors;
};
} // namespace

template <>
struct llvm::GraphTraits<Node *> {
  using NodeRef = Node *;
  using ChildIteratorType = Node **;
  static Node *getEntryNode(Node *node) { return node; }
  static Node **child_begin(Node *node) { return node->successors.begin(); }
  static Node **child_end(Node *node) { return node->successors.end(); }
};

/// Appends the components in topological order. Each loop is then cut open at
/// its header and ordered in the same way.
static void appendInOrder(Node *entry, unsigned depth,
                          std::vector<Node *> &order) {
  constexpr unsigned maxLoopDepth = 16;
  std::vector<std::vector<Node *>> components;
  for (auto it = llvm::scc_begin(entry); !it.isAtEnd(); ++it)
    components.push_back(*it);
  for (std::vector<Node *> &component : llvm::reverse(components)) {
    if (component.size() == 1 || depth == maxLoopDepth) {
      llvm::append_range(order, llvm::reverse(component));
      continue;
    }
    Node *header = component.back();
    llvm::sort(component);
    for (Node *node : component)
      llvm::erase_if(node->successors, [&](Node *next) {
        return next == header || !llvm::binary_search(component, next);
      });
    appendInOrder(header, depth + 1, order);
  }
}

std::vector<unsigned> emulator::orderBlocks(llvm::ArrayRef<Successors> blocks) {
  std::vector<Node> nodes(blocks.size());
  for (auto [node, successors] : llvm::zip(nodes, blocks))
    for (unsigned next : successors)
      node.successors.push_back(&nodes[next]);
  std::vector<Node *> order;
  appendInOrder(nodes.data(), 0, order);
  std::vector<unsigned> indices;
  for (Node *node : order)
    indices.push_back(node - nodes.data());
  return indices;
}
