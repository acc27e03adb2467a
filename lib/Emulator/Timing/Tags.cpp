//===- Tags.cpp - Numbers that survive ptxas ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Tags.h"
#include "Ptx/Lexer.h"

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

Tags::Tags(const Program &program) : module(*program.module) {
  add(*program.entry);
  for (const auto &[index, callee] : program.callees)
    add(*callee.function);
}

void Tags::add(const Function &function) {
  for (const Statement &statement : function.body)
    if (statement.kind == Statement::Instruction) {
      tags[&statement] = statements.size();
      statements.push_back(&statement);
    }
}

std::string Tags::printPtx() const {
  llvm::DenseMap<std::pair<unsigned, unsigned>, uint32_t> tagsByPosition;
  for (auto [statement, tag] : tags)
    tagsByPosition[{statement->position.line, statement->position.column}] =
        tag;
  auto findTag = [&](const Token &token) {
    return tagsByPosition.lookup({token.position.line, token.position.column});
  };

  std::string text;
  const char *copied = module.text.data();
  Lexer lexer(module.text);
  Token token = lexer.next();
  auto copyUpToToken = [&] {
    text.append(copied, token.text.begin());
    copied = token.text.begin();
  };
  auto dropWhile = [&](auto holds) {
    copyUpToToken();
    for (; token.kind != Token::End && holds(); token = lexer.next())
      copied = token.text.end();
  };
  while (token.kind != Token::End && token.kind != Token::Invalid) {
    if (token.text == ".loc" || token.text == ".file") {
      unsigned line = token.position.line;
      dropWhile([&] {
        return token.position.line == line && !findTag(token) &&
               token.text != "{" && token.text != "}";
      });
    } else if (token.text == ".section") {
      // Sections hold debugging data, which names the files dropped above.
      bool isClosed = false;
      dropWhile([&] { return !std::exchange(isClosed, token.text == "}"); });
    } else {
      if (uint32_t tag = findTag(token)) {
        copyUpToToken();
        text += "\n.loc 1 " + std::to_string(tag) + " 0\n";
      }
      token = lexer.next();
    }
  }
  return text + copied + "\n.file 1 \"tags\"\n";
}
