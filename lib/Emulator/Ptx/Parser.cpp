//===- Parser.cpp - Reads PTX text into a module --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The parser keeps its first error and from then on sees only the end of the
// text, so every loop stops and no caller needs to pass failure on.
//
//===----------------------------------------------------------------------===//

#include "Ptx/Lexer.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::StringRef;
using llvm::Twine;

static constexpr std::pair<unsigned, unsigned> knownVersion = {9, 1};
static constexpr unsigned maxNesting = 64;
static constexpr uint64_t maxVariableBytes = uint64_t(1) << 32;
static constexpr uint64_t heapBytes = 32 << 20;

llvm::Error Module::makeError(FindingKind kind, Position position,
                              const Twine &message) const {
  Finding finding;
  finding.kind = kind;
  finding.primary = {{fileName, position.line, position.column, position.line},
                     message.str()};
  return llvm::make_error<FindingError>(std::move(finding));
}

static std::optional<Space> parseSpace(StringRef directive) {
  return llvm::StringSwitch<std::optional<Space>>(directive)
      .Case(".reg", Space::Register)
      .Cases({".global", ".tex"}, Space::Global)
      .Case(".const", Space::Const)
      .Case(".shared", Space::Shared)
      .Case(".local", Space::Local)
      .Case(".param", Space::Param)
      .Default(std::nullopt);
}

/// Undoes the escapes that compilers write in a `.file` name.
static std::string unquote(StringRef text) {
  std::string result;
  text = text.drop_front().drop_back();
  while (!text.empty()) {
    unsigned code = 0;
    if (text.consume_front("\\") && text.size() >= 3 &&
        !text.take_front(3).getAsInteger(8, code)) {
      result += char(code);
      text = text.drop_front(3);
    } else if (!text.empty()) {
      result += text.front();
      text = text.drop_front();
    }
  }
  return result;
}

namespace {
class Parser {
public:
  explicit Parser(Module &module) : module(module), lexer(module.text) {
    advance();
  }
  llvm::Error parse();

private:
  struct Failure {
    FindingKind kind;
    Position position;
    std::string message;
  };

  void fail(const Twine &message, FindingKind kind = FindingKind::Malformed) {
    if (!failure)
      failure = {kind, token.position, message.str()};
    token = {Token::End, "", token.position};
  }
  void expected(const Twine &what) {
    std::string found;
    llvm::raw_string_ostream os(found);
    llvm::printEscapedString(token.text.take_front(40), os);
    fail("expected " + what + ", found " +
         (atEnd() ? "the end of the text" : "'" + found + "'"));
  }
  void failUnread() {
    fail("this form of operand is not modelled", FindingKind::NotModelled);
  }
  Token advance() {
    Token previous = token;
    if (!failure)
      token = lexer.next();
    return previous;
  }
  bool atEnd() const { return token.kind == Token::End; }
  bool take(StringRef text) {
    if (token.text != text)
      return false;
    advance();
    return true;
  }
  void expect(StringRef text) {
    if (!take(text))
      expected("'" + text + "'");
  }
  StringRef expect(Token::Kind kind, StringRef what) {
    if (token.kind != kind)
      expected(what);
    return advance().text;
  }
  llvm::SaveAndRestore<unsigned> nest() {
    if (depth == maxNesting)
      fail("nesting exceeds the limit of " + Twine(maxNesting) + " levels");
    return {depth, depth + 1};
  }
  void skipPast(StringRef text) {
    while (!atEnd() && token.text != text)
      advance();
    expect(text);
  }

  unsigned parseUnsigned();
  Dim3 parseDim3();
  Operand parseNumber();
  Operand parseUnary();
  Operand parseExpression(unsigned minPrecedence = 1);
  Operand parseOperand();
  void parseOperands(std::vector<Operand> &operands, StringRef close);
  void parseInitializer(Variable &variable);
  Variable parseVariableType();
  Variable parseDeclarator(Variable variable);
  void parseVariables(std::vector<Variable> &variables, bool external);
  void parseParameters(std::vector<Variable> &parameters);
  void parseSourceLine();
  void parseFile();
  void parseLabel(Statement &statement);
  void parseInstructionOperands(Statement &statement);
  void parseStatement(Function &function);
  void parseBlock(Function &function);
  void parseAttributes(Function &function);
  void parseFunction();
  void parseAlias();
  void parseHeader();
  void addDriverVariables();

  Module &module;
  Lexer lexer;
  Token token;
  std::optional<Failure> failure;
  unsigned depth = 0;
  unsigned currentLine = 0;
  /// The latest `.loc` at each place, which is what `inlined_at` refers to.
  std::map<Dim3, unsigned> latestLines;
  std::map<std::pair<Dim3, unsigned>, unsigned> uniqueLines;
};
} // namespace

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

unsigned Parser::parseUnsigned() {
  unsigned value = 0;
  if (token.kind != Token::Number || token.text.getAsInteger(0, value))
    expected("an integer below 2^32");
  advance();
  return value;
}

Dim3 Parser::parseDim3() {
  Dim3 dim = {1, 1, 1};
  unsigned rank = 0;
  do {
    dim[rank] = parseUnsigned();
    if (dim[rank] == 0 || dim[rank] > 65535)
      fail("extent " + Twine(dim[rank]) + " is not between 1 and 65535");
  } while (++rank < 3 && take(","));
  return dim;
}

Operand Parser::parseNumber() {
  Operand number{Operand::Integer, false, token.position};
  StringRef text = token.text;
  bool invalid = false;
  if (text.consume_front_insensitive("0f")) {
    number.kind = Operand::Float32;
    invalid = text.size() != 8 || text.getAsInteger(16, number.value);
  } else if (text.consume_front_insensitive("0d")) {
    number.kind = Operand::Float64;
    invalid = text.size() != 16 || text.getAsInteger(16, number.value);
  } else if (!text.starts_with_insensitive("0x") &&
             text.find_first_of(".eE") != StringRef::npos) {
    double value = 0;
    invalid = !llvm::to_float(text, value);
    number.kind = Operand::Float64;
    number.value = llvm::bit_cast<uint64_t>(value);
  } else {
    text.consume_back("U");
    invalid = text.getAsInteger(0, number.value);
  }
  if (invalid)
    expected("a number");
  advance();
  return number;
}

Operand Parser::parseUnary() {
  auto nesting = nest();
  if (token.kind == Token::Number)
    return parseNumber();
  Operand operand{Operand::Name, false, token.position};
  if (token.kind == Token::Word) {
    operand.name = advance().text;
    if (operand.name == "_")
      operand.kind = Operand::Sink;
    if (operand.name == "WARP_SZ")
      return {Operand::Integer, false, operand.position, "", 32};
    // A global's generic address is its own.
    if (operand.name == "generic" && token.text == "(")
      return parseUnary();
    if (take("[")) {
      operand.kind = Operand::Element;
      operand.elements.push_back(parseExpression());
      expect("]");
    }
    return operand;
  }
  if (take("(")) {
    if (token.text == ".s64" || token.text == ".u64")
      failUnread();
    operand = parseExpression();
    expect(")");
    return operand;
  }
  if (!llvm::is_contained({"+", "-", "!", "~"}, token.text)) {
    expected("an operand");
    return operand;
  }
  char sign = advance().text.front();
  operand = parseUnary();
  if (operand.kind == Operand::Integer)
    operand.value = sign == '-'   ? -operand.value
                    : sign == '~' ? ~operand.value
                    : sign == '!' ? !operand.value
                                  : operand.value;
  else if (sign == '!' && operand.kind == Operand::Name)
    operand.negated = !operand.negated;
  else if (sign == '-' && operand.kind == Operand::Float32)
    operand.value ^= uint64_t(1) << 31;
  else if (sign == '-' && operand.kind == Operand::Float64)
    operand.value ^= uint64_t(1) << 63;
  else if (sign != '+')
    fail("'" + Twine(sign) + "' does not apply to the operand after it");
  return operand;
}

static unsigned getPrecedence(StringRef text) {
  return llvm::StringSwitch<unsigned>(text)
      .Case("|", 1)
      .Case("^", 2)
      .Case("&", 3)
      .Cases({"<<", ">>"}, 4)
      .Cases({"+", "-"}, 5)
      .Cases({"*", "/", "%"}, 6)
      .Default(0);
}

static uint64_t fold(char op, uint64_t a, uint64_t b) {
  switch (op) {
  case '|':
    return a | b;
  case '^':
    return a ^ b;
  case '&':
    return a & b;
  case '<':
    return a << (b & 63);
  case '>':
    return int64_t(a) >> (b & 63);
  case '+':
    return a + b;
  case '-':
    return a - b;
  case '*':
    return a * b;
  case '/':
    return int64_t(b) == -1 ? -a : int64_t(a) / int64_t(b);
  default:
    return a % b;
  }
}

Operand Parser::parseExpression(unsigned minPrecedence) {
  Operand left = parseUnary();
  while (getPrecedence(token.text) >= minPrecedence) {
    StringRef text = advance().text;
    char op = text.front();
    bool isLogical = (op == '&' || op == '|') && token.text == text;
    if (isLogical || left.kind == Operand::Float64)
      failUnread();
    Operand right = parseExpression(getPrecedence(text) + 1);
    if (op == '|' && left.kind != Operand::Integer)
      return {Operand::Pair, false, left.position, "", 0, {left, right}};
    bool isOffset = left.kind == Operand::Name && (op == '+' || op == '-');
    if (right.kind != Operand::Integer ||
        (left.kind != Operand::Integer && !isOffset))
      fail("'" + text + "' needs integer constants");
    else if ((op == '/' || op == '%') && right.value == 0)
      fail("division by zero in a constant");
    else
      left.value = fold(op, left.value, right.value);
  }
  if (left.kind == Operand::Integer &&
      llvm::is_contained({"<", ">", "=", "!", "?"}, token.text))
    failUnread();
  return left;
}

void Parser::parseOperands(std::vector<Operand> &operands, StringRef close) {
  if (take(close))
    return;
  do
    operands.push_back(parseOperand());
  while (take(","));
  expect(close);
}

Operand Parser::parseOperand() {
  auto nesting = nest();
  Operand operand{Operand::Vector, false, token.position};
  if (take("{")) {
    parseOperands(operand.elements, "}");
    if (take("|"))
      return {Operand::Pair,          false, operand.position, "", 0,
              {operand, parseUnary()}};
  } else if (take("[")) {
    operand.kind = Operand::Address;
    parseOperands(operand.elements, "]");
    take(".unified");
  } else {
    return parseExpression();
  }
  return operand;
}

//===----------------------------------------------------------------------===//
// Declarations
//===----------------------------------------------------------------------===//

void Parser::parseInitializer(Variable &variable) {
  auto nesting = nest();
  if (!take("{")) {
    Operand element = parseExpression();
    if (token.text == "(") {
      uint64_t mask = element.value;
      uint8_t byte = llvm::countr_zero(mask) / 8 % 8;
      if (mask != uint64_t(0xFF) << 8 * byte || getBytes(variable.type) != 1)
        fail("a mask must select one byte, for an element of one byte");
      element = parseUnary();
      element.byte = byte;
    }
    return variable.initializer.push_back(std::move(element));
  }
  do
    parseInitializer(variable);
  while (take(","));
  expect("}");
}

Variable Parser::parseVariableType() {
  Variable variable;
  variable.isOpaque = token.text == ".tex";
  if (std::optional<Space> space = parseSpace(token.text))
    variable.space = *space;
  else
    expected("a state space");
  advance();
  std::optional<Type> type;
  bool describesPointee = false;
  while (token.kind == Token::Directive) {
    if (take(".align")) {
      unsigned alignment = parseUnsigned();
      if (!llvm::isPowerOf2_32(alignment) || alignment > 65536)
        fail("alignment " + Twine(alignment) +
             " is not a power of two up to 65536");
      if (!describesPointee)
        variable.alignment = alignment;
    } else if (take(".ptr")) {
      describesPointee = true;
    } else if (take(".attribute")) {
      skipPast(")");
    } else if (token.text == ".v2" || token.text == ".v4") {
      variable.length = advance().text == ".v2" ? 2 : 4;
    } else if (describesPointee && parseSpace(token.text)) {
      advance();
    } else if (take(".texref") || take(".samplerref") || take(".surfref")) {
      variable.isOpaque = true;
      type = Type::B64;
    } else if (!type && parseType(token.text.drop_front())) {
      type = parseType(advance().text.drop_front());
    } else {
      expected("a type or a name");
    }
  }
  if (!type)
    expected("a type");
  variable.type = type.value_or(Type::B32);
  variable.size = getBytes(variable.type) * variable.length;
  variable.alignment = std::max<unsigned>(variable.alignment, variable.size);
  return variable;
}

Variable Parser::parseDeclarator(Variable variable) {
  variable.position = token.position;
  variable.name = expect(Token::Word, "a name");
  if (take("<")) {
    variable.numbered = parseUnsigned();
    expect(">");
  }
  bool isUnsized = false;
  while (take("[")) {
    if (token.text == "]")
      isUnsized = true;
    else
      variable.size =
          llvm::SaturatingMultiply(variable.size, parseExpression().value);
    expect("]");
  }
  if (take("="))
    variable.isOpaque ? skipPast("}") : parseInitializer(variable);
  uint64_t initialized = variable.initializer.size() * getBytes(variable.type);
  if (isUnsized)
    variable.size = initialized;
  if (variable.size > maxVariableBytes)
    fail("'" + variable.name + "' exceeds the limit of 4 GiB");
  if (initialized > variable.size)
    fail("the initializer of '" + variable.name + "' has " +
         Twine(initialized) + " bytes, but it holds " + Twine(variable.size));
  return variable;
}

void Parser::parseVariables(std::vector<Variable> &variables, bool external) {
  Variable common = parseVariableType();
  common.external = external;
  do
    variables.push_back(parseDeclarator(common));
  while (take(","));
  expect(";");
}

void Parser::parseParameters(std::vector<Variable> &parameters) {
  if (!take("(") || take(")"))
    return;
  do
    parameters.push_back(parseDeclarator(parseVariableType()));
  while (take(","));
  expect(")");
}

void Parser::parseSourceLine() {
  auto parsePlace = [&] {
    return Dim3{parseUnsigned(), parseUnsigned(), parseUnsigned()};
  };
  auto intern = [&](Dim3 place, unsigned caller) {
    auto [it, isNew] =
        uniqueLines.try_emplace({place, caller}, module.sourceLines.size());
    if (isNew)
      module.sourceLines.push_back({place[0], place[1], place[2], caller});
    return it->second;
  };
  Dim3 place = parsePlace();
  unsigned caller = 0;
  while (take(",")) {
    if (take("inlined_at")) {
      Dim3 callSite = parsePlace();
      auto it = latestLines.find(callSite);
      caller = it == latestLines.end() ? intern(callSite, 0) : it->second;
      continue;
    }
    expect("function_name");
    advance();
    if (take("+"))
      parseUnsigned();
  }
  currentLine = latestLines[place] = intern(place, caller);
}

void Parser::parseFile() {
  unsigned index = parseUnsigned();
  std::string path;
  // A folder may come before the name.
  do {
    StringRef quoted = expect(Token::String, "a file name");
    if (failure)
      return;
    std::string part = unquote(quoted);
    path = path.empty() || part.starts_with('/') ? part : path + "/" + part;
  } while (token.kind == Token::String);
  module.files[index] = path;
  while (take(","))
    advance();
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

void Parser::parseLabel(Statement &statement) {
  statement.kind = Statement::Label;
  if (take(".branchtargets"))
    parseOperands(statement.operands, ";");
  else if (take(".callprototype") || take(".calltargets"))
    skipPast(";");
}

/// Operands of an unknown form are skipped, and end only a run that gets there.
void Parser::parseInstructionOperands(Statement &statement) {
  if (failure)
    return;
  Lexer lexerAtStart = lexer;
  Token first = token;
  parseOperands(statement.operands, ";");
  // Only `vmad` negates its registers.
  if (!failure || (failure->kind == FindingKind::Malformed && !module.isNewer &&
                   !statement.name.starts_with("vmad.")))
    return;
  failure.reset();
  lexer = lexerAtStart;
  token = first;
  skipPast(";");
  statement.operands.clear();
  statement.isUnread = true;
}

void Parser::parseStatement(Function &function) {
  if (take(".loc"))
    return parseSourceLine();
  if (take(".file"))
    return parseFile();
  if (take(".pragma"))
    return skipPast(";");
  if (take(";"))
    return;
  if (token.text == "{")
    return parseBlock(function);
  Statement statement{Statement::Instruction, token.position};
  if (token.kind == Token::Directive) {
    statement.kind = Statement::Declaration;
    statement.variable = function.variables.size();
    parseVariables(function.variables, take(".extern"));
    for (; statement.variable < function.variables.size(); ++statement.variable)
      function.body.push_back(statement);
    return;
  }
  if (take("@"))
    statement.guard = parseUnary();
  statement.sourceLine = currentLine;
  statement.name = expect(Token::Word, "an instruction");
  if (!statement.guard && take(":")) {
    parseLabel(statement);
  } else if (statement.name.split('.').first == "call") {
    do {
      Operand list{Operand::List, false, token.position};
      if (take("("))
        parseOperands(list.elements, ")");
      else
        list = parseOperand();
      statement.operands.push_back(std::move(list));
    } while (take(","));
    expect(";");
  } else {
    // Blanks may separate an opcode's qualifiers.
    while (token.kind == Token::Directive)
      statement.name = {statement.name.begin(),
                        size_t(advance().text.end() - statement.name.begin())};
    parseInstructionOperands(statement);
  }
  function.body.push_back(std::move(statement));
}

void Parser::parseBlock(Function &function) {
  auto nesting = nest();
  function.body.push_back({Statement::Open, token.position});
  expect("{");
  while (!atEnd() && token.text != "}")
    parseStatement(function);
  function.body.push_back({Statement::Close, token.position});
  expect("}");
}

void Parser::parseAttributes(Function &function) {
  while (token.kind == Token::Directive) {
    if (take(".reqntid"))
      function.requiredBlock = parseDim3();
    else if (take(".maxntid"))
      function.maxBlock = parseDim3();
    else if (take(".reqnctapercluster"))
      function.requiredCluster = parseDim3();
    else if (take(".explicitcluster"))
      function.explicitCluster = true;
    else if (take(".maxnreg"))
      function.maxRegisters = parseUnsigned();
    else if (take(".minnctapersm") || take(".maxnctapersm"))
      function.minCtasPerSm = parseUnsigned();
    else if (take(".maxclusterrank"))
      function.maxClusterRank = parseUnsigned();
    else if (take(".abi_preserve") || take(".abi_preserve_control"))
      parseUnsigned();
    else if (take(".pragma"))
      skipPast(";");
    else if (token.text == ".blocksareclusters")
      function.lackingDirective = advance().text;
    else if (!take(".noreturn"))
      expected("'{'");
  }
}

void Parser::parseFunction() {
  Function function;
  function.isEntry = advance().text == ".entry";
  if (!function.isEntry)
    parseParameters(function.results);
  function.position = token.position;
  function.name = expect(Token::Word, "a name");
  parseParameters(function.parameters);
  parseAttributes(function);
  currentLine = 0;
  function.hasBody = !take(";");
  if (function.hasBody)
    parseBlock(function);
  module.functions.push_back(std::move(function));
}

void Parser::parseAlias() {
  StringRef name = expect(Token::Word, "a name");
  expect(",");
  module.aliases.emplace_back(name, expect(Token::Word, "a function"));
  expect(";");
}

void Parser::addDriverVariables() {
  auto add = [&](StringRef name, Space space, uint64_t size) {
    module.variables.push_back({name, {1, 1}, space, Type::B8, 16, size});
  };
  if (llvm::any_of(module.functions, [](const Function &function) {
        return function.name == "malloc" || function.name == "free";
      }))
    add(heapName, Space::Global, heapBytes);
  if (StringRef(module.text).contains("%envreg"))
    add(gridWorkspaceName, Space::Global, 64);
  // Shared memory costs only the kernels that name it.
  add(groupScratchName, Space::Shared, 512);
}

void Parser::parseHeader() {
  expect(".version");
  auto [major, minor] = expect(Token::Number, "a version").split('.');
  std::pair<unsigned, unsigned> version;
  module.isNewer = llvm::to_integer(major, version.first, 10) &&
                   llvm::to_integer(minor, version.second, 10) &&
                   version > knownVersion;
  expect(".target");
  module.targetPosition = token.position;
  module.target = expect(Token::Word, "an architecture");
  while (take(","))
    module.isDebug |= expect(Token::Word, "a target option") == "debug";
}

llvm::Error Parser::parse() {
  parseHeader();
  Position afterTarget = token.position;
  bool hasWideAddresses = take(".address_size") && parseUnsigned() == 64;
  while (!atEnd()) {
    bool external = take(".extern");
    if (!external && !take(".visible") && !take(".weak"))
      take(".common");
    if (token.text == ".entry" || token.text == ".func")
      parseFunction();
    else if (take(".file"))
      parseFile();
    else if (take(".section"))
      skipPast("}");
    else if (take(".pragma"))
      skipPast(";");
    else if (take(".alias"))
      parseAlias();
    else if (parseSpace(token.text))
      parseVariables(module.variables, external);
    else
      expected("a function or a variable");
  }
  if (failure)
    return module.makeError(failure->kind, failure->position, failure->message);
  if (!hasWideAddresses)
    return module.makeError(FindingKind::NotModelled, afterTarget,
                            "only '.address_size 64' is modelled");
  addDriverVariables();
  return llvm::Error::success();
}

llvm::Expected<std::unique_ptr<Module>>
emulator::parseModule(StringRef text, StringRef fileName, uint64_t maxBytes) {
  auto module = std::make_unique<Module>();
  module->fileName = fileName;
  if (text.size() > maxBytes)
    return module->makeError(FindingKind::Malformed, {1, 1},
                             "the PTX has " + Twine(text.size()) +
                                 " bytes, above the limit of " +
                                 Twine(maxBytes));
  module->text = text;
  if (llvm::Error error = Parser(*module).parse())
    return error;
  return module;
}
