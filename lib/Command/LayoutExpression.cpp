//===- LayoutExpression.cpp - The language of truchet layout --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LayoutExpression.h"
#include "Command.h"

#include "truchet/Layout/Notation.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SourceMgr.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::command;

static constexpr size_t maxLength = 4096;
static constexpr StringRef sourceName = "<expression>";

std::string truchet::command::spell(const LayoutValue &value) {
  if (const auto *tuple = std::get_if<IntTuple>(&value))
    return tuple->str();
  if (const auto *swizzle = std::get_if<Swizzle>(&value))
    return swizzle->str();
  if (const auto *view = std::get_if<LayoutView>(&value))
    return (view->swizzle ? view->swizzle->str() + " o " : "") +
           view->layout.str();
  if (const auto *tiler = std::get_if<Tiler>(&value))
    return "<" + join(map_range(*tiler, std::mem_fn(&Layout::str)), ",") + ">";
  return stringifyMajor(std::get<Major>(value)).str();
}

//===----------------------------------------------------------------------===//
// Parsing
//===----------------------------------------------------------------------===//

static Expected<LayoutValue> applyTiler(ArrayRef<LayoutValue> entries) {
  Tiler tiler;
  for (const LayoutValue &entry : entries)
    tiler.push_back(std::get<LayoutView>(entry).layout);
  return tiler;
}

/// What `<A, B>` calls.
static const LayoutFunction &getTilerFunction() {
  static const LayoutFunction function = {"tiler", "A, ...", {Parameter::Entry},
                                          1,       SIZE_MAX, applyTiler};
  return function;
}

static const LayoutFunction *lookupFunction(StringRef name) {
  for (const LayoutFunction &function : getLayoutFunctions())
    if (function.name == name)
      return &function;
  return nullptr;
}

static std::string suggestName(StringRef name) {
  auto getDistance = [&](const LayoutFunction &function) {
    return function.name.edit_distance_insensitive(name);
  };
  const LayoutFunction *nearest =
      min_element(getLayoutFunctions(), [&](const auto &a, const auto &b) {
        return getDistance(a) < getDistance(b);
      });
  if (getDistance(*nearest) > name.size() / 3)
    return "see `truchet layout --help`";
  return formatv("did you mean '{0}'?", nearest->name);
}

namespace {
/// A literal, or a call of a function.
struct Node {
  size_t offset;
  std::optional<LayoutValue> literal;
  const LayoutFunction *function = nullptr;
  std::vector<Node> arguments;
};

///     expression := term ('o' expression)?
///     term       := primary ('(' list ')')?
///     primary    := tuple (':' tuple)? | swizzle | name ('(' list ')')?
///                 | '<' list '>' | '(' list ')'
class Parser {
public:
  explicit Parser(StringRef text) : tokens(text) {}

  Expected<Node> parse() { return tokens.finish(parseExpression(0)); }

private:
  Expected<Node> parseExpression(int depth);
  Expected<Node> parseTerm(int depth);
  Expected<Node> parsePrimary(int depth);
  Expected<Node> parseName(int depth);
  Expected<std::vector<Node>> parseList(StringRef close, int depth);

  StringRef peekName() const {
    return tokens.getRest().take_while(
        [](char c) { return isAlnum(c) || c == '_'; });
  }

  NotationParser tokens;
};
} // namespace

template <typename T>
static Expected<Node> makeLiteral(size_t offset, Expected<T> value) {
  if (!value)
    return value.takeError();
  if constexpr (std::is_same_v<T, Layout>)
    return Node{offset, LayoutView{std::move(*value)}};
  else
    return Node{offset, std::move(*value)};
}

static Expected<Node> makeCall(size_t offset, const LayoutFunction &function,
                               Expected<std::vector<Node>> arguments) {
  if (!arguments)
    return arguments.takeError();
  size_t count = arguments->size();
  if (count < function.minArguments || count > function.maxArguments)
    return make_error<NotationError>(
        offset, formatv("{0}({1}) cannot take {2} argument{3}", function.name,
                        function.synopsis, count, count == 1 ? "" : "s"));
  return Node{offset, std::nullopt, &function, std::move(*arguments)};
}

Expected<std::vector<Node>> Parser::parseList(StringRef close, int depth) {
  std::vector<Node> nodes;
  while (!tokens.consume(close)) {
    if (!nodes.empty() && !tokens.consume(","))
      return tokens.expected("',' or '" + close + "'");
    Expected<Node> node = parseExpression(depth + 1);
    if (!node)
      return node.takeError();
    nodes.push_back(std::move(*node));
  }
  return nodes;
}

Expected<Node> Parser::parseExpression(int depth) {
  size_t start = tokens.getOffset();
  if (depth > NotationParser::maxDepth)
    return make_error<NotationError>(
        start, formatv("an expression may nest at most {0} deep",
                       NotationParser::maxDepth));
  Expected<Node> outer = parseTerm(depth);
  size_t offset = tokens.getOffset();
  if (!outer || !tokens.consume("o"))
    return outer;
  Expected<Node> inner = parseExpression(depth + 1);
  if (!inner)
    return inner;
  return makeCall(offset, *lookupFunction("composition"),
                  std::vector{std::move(*outer), std::move(*inner)});
}

Expected<Node> Parser::parseTerm(int depth) {
  Expected<Node> map = parsePrimary(depth);
  if (!map || !tokens.getRest().starts_with("("))
    return map;
  size_t offset = tokens.getOffset();
  Expected<IntTuple> coordinate = tokens.parseIntTuple();
  if (!coordinate)
    return coordinate.takeError();
  // A(3) is at an index, and A(1,2) is short for A((1,2)).
  ArrayRef<IntTuple> parts = coordinate->getModes();
  Node at = {offset, parts.size() == 1 ? parts.front() : *coordinate};
  return makeCall(offset, *lookupFunction("eval"),
                  std::vector{std::move(*map), std::move(at)});
}

Expected<Node> Parser::parsePrimary(int depth) {
  size_t start = tokens.getOffset();
  StringRef name = peekName();
  if (name == "Sw")
    return makeLiteral(start, tokens.parseSwizzle());
  if (!name.empty() && isAlpha(name.front()))
    return parseName(depth);
  if (tokens.consume("<"))
    return makeCall(start, getTilerFunction(), parseList(">", depth));

  NotationParser ahead = tokens;
  if (expectedToOptional(ahead.parseIntTuple()))
    return ahead.consume(":") ? makeLiteral(start, tokens.parseLayout())
                              : makeLiteral(start, tokens.parseIntTuple());
  if (!tokens.consume("(")) {
    if (name.empty() && !tokens.getRest().starts_with("-"))
      return tokens.expected("a layout, a number or a function");
    return makeLiteral(start, tokens.parseIntTuple());
  }
  // These parentheses group, or hold a tiler as Python spells it.
  Expected<std::vector<Node>> list = parseList(")", depth);
  if (list && list->size() == 1)
    return std::move(list->front());
  return makeCall(start, getTilerFunction(), std::move(list));
}

Expected<Node> Parser::parseName(int depth) {
  size_t start = tokens.getOffset();
  StringRef name = peekName();
  const LayoutFunction *function = lookupFunction(name);
  if (!function)
    return make_error<NotationError>(
        start, formatv("unknown name '{0}'; {1}", name, suggestName(name)));
  tokens.consume(name);
  // A constant needs no parentheses, and any that follow it hold a coordinate.
  if (function->maxArguments == 0) {
    tokens.consume("()");
    return makeCall(start, *function, std::vector<Node>());
  }
  if (!tokens.consume("("))
    return tokens.expected("'(' and the arguments of " + name);
  return makeCall(start, *function, parseList(")", depth));
}

//===----------------------------------------------------------------------===//
// Evaluation
//===----------------------------------------------------------------------===//

static Error report(StringRef text, size_t offset, ExitStatus status,
                    const Twine &message) {
  SourceMgr sources;
  sources.AddNewSourceBuffer(
      MemoryBuffer::getMemBuffer(text, sourceName,
                                 /*RequiresNullTerminator=*/false),
      SMLoc());
  std::string rendered;
  raw_string_ostream os(rendered);
  sources.PrintMessage(os, SMLoc::getFromPointer(text.data() + offset),
                       SourceMgr::DK_Error, message);
  return exitWith(status, rendered);
}

static bool isExtent(const IntTuple &tuple) {
  return tuple.isLeaf() && tuple.getValue() >= 1;
}

/// As in CuTe, an extent `n` stands for `n:1`, and a tuple of them for a tiler.
static LayoutValue promoteShape(const LayoutValue &value) {
  const auto *shape = std::get_if<IntTuple>(&value);
  if (shape && isExtent(*shape))
    return LayoutView{Layout(*shape, 1)};
  if (!shape || shape->getModes().empty() ||
      !all_of(shape->getModes(), isExtent))
    return value;
  Tiler tiler;
  for (const IntTuple &extent : shape->getModes())
    tiler.emplace_back(extent, 1);
  return tiler;
}

/// Makes `value` fit `parameter`, or else returns what the parameter takes.
static std::optional<StringRef> fit(LayoutValue &value, Parameter parameter) {
  if (parameter == Parameter::Entry || parameter == Parameter::Tile)
    value = promoteShape(value);
  auto need = [](bool fits, StringRef what) {
    return fits ? std::nullopt : std::optional(what);
  };
  const auto *tuple = std::get_if<IntTuple>(&value);
  const auto *view = std::get_if<LayoutView>(&value);
  bool isPlain = view && !view->swizzle;
  switch (parameter) {
  case Parameter::Integer:
    return need(tuple && tuple->isLeaf(), "an integer");
  case Parameter::Coordinate:
    return need(tuple, "a coordinate");
  case Parameter::Plain:
  case Parameter::Entry:
    return need(isPlain, view ? "a layout without a swizzle" : "a layout");
  case Parameter::View:
    return need(view, "a layout");
  case Parameter::Tile:
    return need(isPlain || std::holds_alternative<Tiler>(value),
                "a tiler or a layout without a swizzle");
  case Parameter::Map:
    return need(view || std::holds_alternative<Swizzle>(value),
                "a layout or a swizzle");
  case Parameter::Major:
    return need(std::holds_alternative<Major>(value), "K or MN");
  }
  llvm_unreachable("unknown parameter");
}

static Expected<LayoutValue> evaluate(const Node &node, StringRef text) {
  if (node.literal)
    return *node.literal;
  const LayoutFunction &function = *node.function;
  std::vector<LayoutValue> values;
  for (auto [position, argument] : enumerate(node.arguments)) {
    Expected<LayoutValue> value = evaluate(argument, text);
    if (!value)
      return value;
    Parameter parameter =
        function.parameters[std::min(position, function.parameters.size() - 1)];
    if (std::optional<StringRef> needed = fit(*value, parameter))
      return report(text, argument.offset, ExitStatus::Usage,
                    formatv("{0} needs {1} here, but got {2}", function.name,
                            *needed, spell(*value)));
    values.push_back(std::move(*value));
  }
  Expected<LayoutValue> result = function.apply(values);
  if (!result)
    return report(text, node.offset, ExitStatus::Failure,
                  toString(result.takeError()));
  return result;
}

Expected<LayoutValue>
truchet::command::evaluateLayoutExpression(StringRef text) {
  if (text.size() > maxLength)
    return exitWith(ExitStatus::Usage,
                    formatv("{0}:1:1: error: the expression is {1} bytes long, "
                            "but the limit is {2}",
                            sourceName, text.size(), maxLength));
  Expected<Node> root = Parser(text).parse();
  if (!root)
    return handleErrors(root.takeError(), [&](const NotationError &error) {
      return report(text, error.offset, ExitStatus::Usage, error.reason);
    });
  return evaluate(*root, text);
}
