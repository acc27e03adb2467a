//===- LayoutExpression.h - The language of truchet layout ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMMAND_LAYOUTEXPRESSION_H
#define TRUCHET_LIB_COMMAND_LAYOUTEXPRESSION_H

#include "truchet/Target/Atoms.h"

#include <optional>
#include <variant>

namespace truchet::command {

/// A layout, with what is known about the things that it maps between.
struct LayoutView {
  Layout layout;
  /// Applies to the layout's offsets.
  std::optional<Swizzle> swizzle;
  /// If set, the layout maps (thread, value) to `row + *tileRows * column`.
  std::optional<int64_t> tileRows;
  /// If set, the offsets count elements of this size in shared memory.
  std::optional<int64_t> elementBits;

  int64_t applySwizzle(int64_t offset) const {
    return swizzle ? (*swizzle)(offset) : offset;
  }
};

using Tiler = std::vector<Layout>;
using LayoutValue = std::variant<IntTuple, LayoutView, Swizzle, Tiler, Major>;

/// CuTe's notation, which an expression can read back.
std::string spell(const LayoutValue &value);

/// What a function takes as an argument.
enum class Parameter : uint8_t {
  Integer,
  Coordinate,
  /// A layout without a swizzle.
  Plain,
  /// A layout, which may have a swizzle.
  View,
  /// A plain layout, or the extent `n` for `n:1`.
  Entry,
  /// An entry or a by-mode tiler.
  Tile,
  /// A layout or a swizzle.
  Map,
  Major
};

struct LayoutFunction {
  llvm::StringRef name;
  /// The arguments' names in messages.
  llvm::StringRef synopsis;
  /// Any further arguments are like the last.
  std::vector<Parameter> parameters;
  size_t minArguments, maxArguments;
  /// Called with arguments that fit `parameters`.
  llvm::Expected<LayoutValue> (*apply)(llvm::ArrayRef<LayoutValue>);
};

/// Every function and constant that an expression can name.
llvm::ArrayRef<LayoutFunction> getLayoutFunctions();

/// Fails with a located message. The exit status is 2 if `text` is malformed,
/// and 1 if it is well formed but has no value.
llvm::Expected<LayoutValue> evaluateLayoutExpression(llvm::StringRef text);

} // namespace truchet::command

#endif // TRUCHET_LIB_COMMAND_LAYOUTEXPRESSION_H
