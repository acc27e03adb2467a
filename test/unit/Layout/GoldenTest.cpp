//===- GoldenTest.cpp - Agreement with CuTe's own results -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/Algebra.h"
#include "truchet/Layout/Notation.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "gtest/gtest.h"

using namespace llvm;
using namespace truchet;

static Layout parse(StringRef text) { return cantFail(Layout::parse(text)); }

static IntTuple parseTuple(StringRef text) {
  return cantFail(NotationParser(text).parseIntTuple());
}

static std::string show(Expected<Layout> result) {
  return result ? result->str() : toString(result.takeError());
}

template <typename Tiler>
static std::string applyBinary(StringRef op, const Layout &a, const Tiler &b) {
  if (op == "composition")
    return show(composition(a, b));
  if (op == "logical_divide")
    return show(logicalDivide(a, b));
  if (op == "zipped_divide")
    return show(zippedDivide(a, b));
  if (op == "logical_product")
    return show(logicalProduct(a, b));
  return "unknown operation";
}

static std::string compute(StringRef op, ArrayRef<StringRef> args) {
  if (op == "swizzle_eval")
    return itostr(cantFail(Swizzle::parse(args[0]))(
        cantFail(parse(args[1]).evaluate(parseTuple(args[2])))));
  Layout a = parse(args[0]);
  if (op == "size")
    return itostr(a.size());
  if (op == "cosize")
    return itostr(a.cosize());
  if (op == "eval")
    return itostr(cantFail(a.evaluate(parseTuple(args[1]))));
  if (op == "coalesce")
    return coalesce(a).str();
  if (op == "right_inverse")
    return show(rightInverse(a));
  if (op == "left_inverse")
    return show(leftInverse(a));
  if (op == "complement")
    return show(args.size() == 1
                    ? complement(a)
                    : complement(a, parseTuple(args[1]).getValue()));
  NotationParser parser(args[1]);
  if (!parser.consume("<"))
    return applyBinary(op, a, parse(args[1]));
  SmallVector<Layout> tiler;
  do
    tiler.push_back(cantFail(parser.parseLayout()));
  while (parser.consume(","));
  return applyBinary(op, a, tiler);
}

TEST(LayoutGolden, SpellsEveryResultAsCuTeDoes) {
  auto file = MemoryBuffer::getFile("../shared/golden/layouts/layouts.jsonl");
  if (!file)
    GTEST_SKIP() << "the golden data in ../shared is absent";
  int cases = 0;
  for (StringRef line : split((*file)->getBuffer().rtrim(), '\n')) {
    json::Value value = cantFail(json::parse(line));
    const json::Object &entry = *value.getAsObject();
    SmallVector<StringRef> args;
    for (const json::Value &arg : *entry.getArray("args"))
      args.push_back(*arg.getAsString());
    EXPECT_EQ(compute(*entry.getString("op"), args),
              entry.getString("result")->str())
        << line.str();
    ++cases;
  }
  EXPECT_GE(cases, 1500);
}
