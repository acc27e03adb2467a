//===- LayoutDrawing.h - Layouts as tables and as pictures ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMMAND_LAYOUTDRAWING_H
#define TRUCHET_LIB_COMMAND_LAYOUTDRAWING_H

#include "LayoutExpression.h"

namespace truchet::command {

/// Prints a caption and a table of `value`, cut short if it is large. Prints
/// nothing unless `value` is a layout or a swizzle.
void printLayoutTable(const LayoutValue &value, llvm::raw_ostream &os);

/// The whole table as an SVG document. Fails if there is none, or it is huge.
llvm::Expected<std::string> drawLayoutSvg(const LayoutValue &value);

} // namespace truchet::command

#endif // TRUCHET_LIB_COMMAND_LAYOUTDRAWING_H
