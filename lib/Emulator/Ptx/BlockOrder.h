//===- BlockOrder.h - An order that reunites lanes --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_PTX_BLOCKORDER_H
#define TRUCHET_LIB_EMULATOR_PTX_BLOCKORDER_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <vector>

namespace truchet::emulator {

using Successors = llvm::SmallVector<unsigned, 2>;

/// Orders the blocks that block 0 reaches so that a join follows both its arms
/// and a loop's exits follow its whole body, wherever the text puts them.
std::vector<unsigned> orderBlocks(llvm::ArrayRef<Successors> blocks);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_PTX_BLOCKORDER_H
