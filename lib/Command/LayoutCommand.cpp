//===- LayoutCommand.cpp - truchet layout ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Command.h"
#include "LayoutDrawing.h"

#include "llvm/Support/raw_ostream.h"

using namespace llvm;
using namespace truchet::command;

const char *const truchet::command::layoutDetails = R"(
The first line of output is EXPR's value in CuTe's notation. A table follows.

VALUES:
  (4,(2,2)):(2,(1,8))     a layout, shape:stride
  <4:1,8:2>, <4,8>        a by-mode tiler, for B below; n stands for n:1
  Sw<3,4,3>               a swizzle
  A o B                   composition(A, B); A may be a swizzle
  A(5), A(1,(0,1))        eval(A, COORDINATE)

ALGEBRA:
  size(A)  cosize(A)  rank(A)  mode(A, I)  make_layout(A, ...)  coalesce(A)
  composition(A, B)  complement(A[, BOUND])  right_inverse(A)  left_inverse(A)
  logical_divide(A, B)  zipped_divide(A, B)  logical_product(A, B)

DRAWING:
  thread_value(A, ROWS)   A maps (thread, value) to row + ROWS * column
  banks(A, BITS)          A gives offsets of BITS-bit elements in shared memory

ATOMS:
  wgmma_accumulator(N)  wgmma_a(BITS)  shared_atom(K or MN, SWIZZLE_BYTES, BITS)
  mma_sync_a  mma_sync_b  mma_sync_accumulator

EXAMPLES:
  truchet layout 'composition((4,4):(4,1), 8:2)'
  truchet layout 'wgmma_accumulator(16)' --svg accumulator.svg
  truchet layout 'Sw<3,3,3> o (8,8):(64,8)' --svg banks.svg
)";

Error truchet::command::runLayout(const Invocation &invocation) {
  Expected<LayoutValue> value = evaluateLayoutExpression(invocation.operand);
  if (!value)
    return value.takeError();
  if (const opt::Arg *file = invocation.options.getLastArg(OPT_svg)) {
    Expected<std::string> svg = drawLayoutSvg(*value);
    if (!svg)
      return usageError(toString(svg.takeError()));
    StringRef path = file->getValue();
    if (Error error = writeOutput(path, *svg); error || path == "-")
      return error;
  }
  outs() << spell(*value) << "\n";
  printLayoutTable(*value, outs());
  return Error::success();
}
