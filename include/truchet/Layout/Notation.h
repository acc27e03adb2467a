//===- Notation.h - Reading CuTe's notation ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LAYOUT_NOTATION_H
#define TRUCHET_LAYOUT_NOTATION_H

#include "truchet/Layout/Layout.h"
#include "truchet/Layout/Swizzle.h"

namespace truchet {

/// A fault at a byte offset of the text being read.
class NotationError : public llvm::ErrorInfo<NotationError> {
public:
  NotationError(size_t offset, std::string reason)
      : offset(offset), reason(std::move(reason)) {}

  void log(llvm::raw_ostream &os) const override;
  std::error_code convertToErrorCode() const override;

  size_t offset;
  std::string reason;

  // NOLINTNEXTLINE(readability-identifier-naming): ErrorInfo needs this name.
  static char ID;
};

/// A cursor over text in CuTe's notation. It skips white space between tokens,
/// and all its errors are NotationErrors.
class NotationParser {
public:
  /// Bounds the recursion of every function on a parsed tuple.
  static constexpr int maxDepth = 32;

  explicit NotationParser(llvm::StringRef text)
      : text(text), rest(text.ltrim()) {}

  llvm::Expected<int64_t> parseInteger();
  llvm::Expected<IntTuple> parseIntTuple() { return parseIntTuple(0); }
  llvm::Expected<Layout> parseLayout();
  llvm::Expected<Swizzle> parseSwizzle();

  /// Returns `result` if it is an error or nothing follows it.
  template <typename T>
  llvm::Expected<T> finish(llvm::Expected<T> result) {
    if (result && !rest.empty())
      return expected("the end of the text");
    return result;
  }

  /// The text from the next token on, and where that starts.
  llvm::StringRef getRest() const { return rest; }
  size_t getOffset() const { return text.size() - rest.size(); }

  /// Moves past `token` if it comes next.
  bool consume(llvm::StringRef token);

  /// Reports that `what` should have come next.
  llvm::Error expected(const llvm::Twine &what) const;

private:
  llvm::Expected<IntTuple> parseIntTuple(int depth);

  llvm::StringRef text, rest;
};

} // namespace truchet

#endif // TRUCHET_LAYOUT_NOTATION_H
