//===- Lexer.cpp - Splits PTX into tokens ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Ptx/Lexer.h"

#include "llvm/ADT/StringExtras.h"

using namespace truchet::emulator;

static bool isNameCharacter(char c) {
  return llvm::isAlnum(c) || c == '_' || c == '$';
}

void Lexer::advance() {
  if (text[offset++] == '\n')
    position = {position.line + 1, 1};
  else
    ++position.column;
}

bool Lexer::skipBlanks() {
  while (offset < text.size()) {
    size_t end = offset + 1;
    if (peek() == '/' && peek(1) == '/') {
      end = std::min(text.find('\n', offset), text.size());
    } else if (peek() == '/' && peek(1) == '*') {
      end = text.find("*/", offset + 2);
      if (end == llvm::StringRef::npos)
        return false;
      end += 2;
    } else if (!llvm::isSpace(peek())) {
      break;
    }
    while (offset < end)
      advance();
  }
  return true;
}

Token::Kind Lexer::scan() {
  size_t start = offset;
  char first = peek();
  advance();
  if (llvm::isDigit(first)) {
    bool isDecimal = first != '0' || !llvm::isAlpha(peek());
    while (llvm::isAlnum(peek()) || peek() == '.' ||
           (isDecimal && (peek() == '-' || peek() == '+') &&
            llvm::toLower(text[offset - 1]) == 'e'))
      advance();
    return Token::Number;
  }
  if (first == '.' && isNameCharacter(peek())) {
    while (isNameCharacter(peek()))
      advance();
    return Token::Directive;
  }
  if (isNameCharacter(first) || (first == '%' && isNameCharacter(peek()))) {
    while (true) {
      if (peek() == ':' && peek(1) == ':')
        advance();
      else if (!isNameCharacter(peek()) && peek() != '.')
        return Token::Word;
      advance();
    }
  }
  if (first == '"') {
    while (offset < text.size() && peek() != '"' && peek() != '\n') {
      if (peek() == '\\' && offset + 1 < text.size())
        advance();
      advance();
    }
    if (peek() != '"')
      return Token::Invalid;
    advance();
    return Token::String;
  }
  if ((first == '<' || first == '>') && peek() == text[start])
    advance();
  return llvm::StringRef("{}[]()<>,;:@!|+-*/%&^~=").contains(first)
             ? Token::Punctuation
             : Token::Invalid;
}

Token Lexer::next() {
  if (!skipBlanks())
    return {Token::Invalid, text.substr(offset, 2), position};
  if (offset == text.size())
    return {Token::End, "", position};
  size_t start = offset;
  Position startPosition = position;
  Token::Kind kind = scan();
  return {kind, text.slice(start, offset), startPosition};
}
