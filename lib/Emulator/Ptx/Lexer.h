//===- Lexer.h - Splits PTX into tokens -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_PTX_LEXER_H
#define TRUCHET_LIB_EMULATOR_PTX_LEXER_H

#include "Ptx/Syntax.h"

namespace truchet::emulator {

struct Token {
  enum Kind : uint8_t {
    End,
    /// A name, or an opcode with all its qualifiers.
    Word,
    /// One dot and the name after it.
    Directive,
    Number,
    /// With its quotes.
    String,
    Punctuation,
    /// An unknown character, or a string or comment that does not end.
    Invalid,
  };
  Kind kind = End;
  llvm::StringRef text;
  Position position;
};

class Lexer {
public:
  explicit Lexer(llvm::StringRef text) : text(text) {}
  Token next();

private:
  char peek(size_t ahead = 0) const {
    return offset + ahead < text.size() ? text[offset + ahead] : '\0';
  }
  void advance();
  /// Returns false at a comment that does not end.
  bool skipBlanks();
  Token::Kind scan();

  llvm::StringRef text;
  size_t offset = 0;
  Position position{1, 1};
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_PTX_LEXER_H
