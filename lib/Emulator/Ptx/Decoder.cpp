//===- Decoder.cpp - Turns a statement into instructions ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Ptx/Decoder.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/MathExtras.h"

using namespace truchet::emulator;
using llvm::StringRef;
using llvm::Twine;

/// Whether the PTX ISA has an instruction that the emulator may lack.
static bool isOtherMnemonic(StringRef mnemonic) {
  static constexpr llvm::StringLiteral mnemonics =
      " istypep multimem suld suq sured sust tex"
      " tld4 txq vabsdiff vadd vmad vmax vmin vset vshl vshr vsub wmma ";
  return mnemonics.contains((" " + mnemonic + " ").str());
}

void Decoder::run() {
  statement.name.split(qualifiers, '.');
  for (StringRef &qualifier : qualifiers)
    qualifier = qualifier.trim();
  mnemonic = qualifiers.front();
  qualifiers.erase(qualifiers.begin());
  firstPc = linker.program.code.size();
  if (statement.guard) {
    Operand predicate = *statement.guard;
    predicate.negated = false;
    use(predicate, Type::Pred);
    guard = uses.pop_back_val();
  }

  if (statement.isUnread)
    notModelled("the form of an operand");
  else if (Decode decode = linker.context.instructions.lookup(mnemonic))
    decode(*this);
  else if (statement.name.starts_with('.') || isOtherMnemonic(mnemonic) ||
           linker.context.module.isNewer)
    notModelled();
  else
    malformed("'" + mnemonic + "' is not a PTX instruction");
  if (!qualifiers.empty())
    notModelled("it has '." + qualifiers.front() + "'");
  if (numOperandsSeen < getNumOperands())
    malformed("'" + statement.name + "' takes " + Twine(numOperandsSeen) +
              " operands, but has " + Twine(getNumOperands()));
  if (!missing)
    return;

  // The linker may hold the addresses of what was emitted, so that stays.
  Instruction stub;
  stub.execute = linker.context.reportNotModelled;
  stub.details = keep(StringRef(*missing).copy(linker.program.allocator));
  stub.guard = guard;
  stub.guardNegated = statement.guard && statement.guard->negated;
  stub.statement = &statement;
  std::vector<Instruction> &code = linker.program.code;
  code.resize(std::max(code.size(), firstPc + 1));
  std::fill(code.begin() + firstPc, code.end(), stub);
}

void Decoder::malformed(const Twine &message) {
  // A form that the emulator does not know may have other operands.
  if (!missing)
    linker.fail(statement.position, message);
}

void Decoder::malformed(const Operand &operand, const Twine &message) {
  if (!qualifiers.empty())
    notModelled("it has '." + qualifiers.front() + "'");
  if (!missing)
    linker.fail(operand.position.line ? operand.position : statement.position,
                message);
}

void Decoder::notModelled(const Twine &reason) {
  if (!missing)
    missing = reason.str();
}

void Decoder::requireTarget(unsigned firstSm) {
  StringRef target = linker.context.module.target;
  StringRef number = target.substr(3);
  unsigned sm = 0;
  if (!number.consumeInteger(10, sm) && sm < firstSm)
    malformed("'" + statement.name + "' needs .target sm_" + Twine(firstSm) +
              " or later, but the module has " + target);
}

void Decoder::requireFamily(std::initializer_list<unsigned> majors,
                            StringRef examples) {
  StringRef target = linker.context.module.target;
  StringRef suffix = target.substr(3);
  unsigned sm = 0;
  if (suffix.consumeInteger(10, sm) || suffix.empty() ||
      !llvm::is_contained(majors, sm / 10))
    malformed("'" + statement.name + "' needs a .target such as " + examples +
              ", but the module has " + target);
}

//===----------------------------------------------------------------------===//
// Qualifiers
//===----------------------------------------------------------------------===//

bool Decoder::has(StringRef qualifier) const {
  return llvm::is_contained(qualifiers, qualifier);
}

bool Decoder::take(StringRef qualifier) {
  auto *it = llvm::find(qualifiers, qualifier);
  if (it == qualifiers.end())
    return false;
  qualifiers.erase(it);
  return true;
}

std::optional<unsigned>
Decoder::takeOneOf(std::initializer_list<StringRef> choices) {
  for (unsigned index = 0; index < choices.size(); ++index)
    if (take(choices.begin()[index]))
      return index;
  return std::nullopt;
}

std::optional<StringRef> Decoder::takePrefixed(StringRef prefix) {
  for (StringRef qualifier : qualifiers)
    if (qualifier.starts_with(prefix)) {
      take(qualifier);
      return qualifier.drop_front(prefix.size());
    }
  return std::nullopt;
}

std::optional<Type> Decoder::peekType() const {
  for (StringRef qualifier : qualifiers)
    if (std::optional<Type> type = parseType(qualifier))
      return type;
  return std::nullopt;
}

Type Decoder::takeType() {
  if (std::optional<Type> type = peekType(); type && !isMicroFloat(*type)) {
    take(getSpelling(*type));
    return *type;
  }
  if (qualifiers.empty())
    malformed("'" + statement.name + "' lacks a type");
  else
    notModelled("it has '." + qualifiers.back() + "'");
  return Type::B32;
}

Type Decoder::takeType(std::initializer_list<Type> allowed) {
  std::optional<Type> next = peekType();
  if (next && llvm::is_contained(allowed, *next) && take(getSpelling(*next)))
    return *next;
  Type type = takeType();
  if (!llvm::is_contained(allowed, type))
    notModelled("it has '." + getSpelling(type) + "'");
  return *allowed.begin();
}

Space Decoder::takeSpace() {
  for (StringRef qualifier : qualifiers) {
    Space space =
        llvm::StringSwitch<Space>(qualifier)
            .Case("global", Space::Global)
            .Case("const", Space::Const)
            .Cases({"shared", "shared::cta"}, Space::Shared)
            .Case("shared::cluster", Space::SharedCluster)
            .Case("local", Space::Local)
            .Cases({"param", "param::entry", "param::func"}, Space::Param)
            .Default(Space::Generic);
    if (space != Space::Generic) {
      take(qualifier);
      return space;
    }
  }
  return Space::Generic;
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

std::optional<Symbol> Decoder::lookUp(StringRef name) {
  std::optional<Symbol> symbol = linker.lookUp(name);
  if (symbol && !symbol->lack.empty())
    notModelled("'" + name + "' " + symbol->lack);
  return symbol;
}

const Operand &Decoder::expand(const Operand &operand) {
  if (!linker.hasVectorRegisters() || operand.kind != Operand::Name)
    return operand;
  std::optional<Symbol> symbol = linker.lookUp(operand.name);
  if (!symbol || symbol->kind != Symbol::Register || symbol->length == 1)
    return operand;
  Operand vector{Operand::Vector, false, operand.position};
  for (char component : StringRef("xyzw").take_front(symbol->length)) {
    std::string name = (operand.name + "." + Twine(component)).str();
    vector.elements.push_back(operand);
    vector.elements.back().name =
        StringRef(name).copy(linker.program.allocator);
  }
  return expansions.emplace_back(std::move(vector));
}

const Operand &Decoder::operand(unsigned index) {
  static const Operand absent;
  numOperandsSeen = std::max(numOperandsSeen, index + 1);
  if (index < getNumOperands())
    return expand(statement.operands[index]);
  malformed(absent, "'" + statement.name + "' needs more than " +
                        Twine(getNumOperands()) + " operands");
  return absent;
}

llvm::ArrayRef<Operand> Decoder::elements(const Operand &operand,
                                          unsigned count) {
  const Operand &vector = expand(operand);
  if (vector.kind == Operand::Vector && vector.elements.size() == count)
    return vector.elements;
  if (vector.kind != Operand::Vector && count == 1)
    return vector;
  malformed(vector, "expected a vector of " + Twine(count) + " elements");
  return {};
}

int64_t Decoder::immediate(const Operand &operand) {
  if (operand.kind == Operand::Integer)
    return operand.value;
  malformed(operand, "expected an integer constant");
  return 0;
}

std::optional<Type> Decoder::getRegisterType(const Operand &operand) {
  if (operand.kind == Operand::Name)
    if (std::optional<Symbol> symbol = linker.lookUp(operand.name))
      if (symbol->kind == Symbol::Register)
        return symbol->type;
  return std::nullopt;
}

Symbol Decoder::getSymbol(const Operand &operand, Symbol::Kind kind) {
  static constexpr const char *kinds[] = {"register", "variable", "function",
                                          "label"};
  std::optional<Symbol> symbol;
  if (operand.kind == Operand::Name)
    symbol = lookUp(operand.name);
  if (symbol && symbol->kind == kind)
    return *symbol;
  if (operand.kind == Operand::Name && !symbol)
    malformed(operand, "'" + operand.name + "' is not declared");
  else
    malformed(operand, Twine("expected a ") + kinds[kind]);
  return {};
}

void Decoder::checkRegister(const Operand &operand, const Symbol &symbol,
                            Type type) {
  if ((symbol.type == Type::Pred) != (type == Type::Pred) ||
      getBits(symbol.type) < getBits(type))
    malformed(operand, "'" + operand.name + "' is a ." +
                           getSpelling(symbol.type) + " register, but '" +
                           statement.name + "' needs ." + getSpelling(type));
  else if (symbol.length > 1)
    malformed(operand, "'" + operand.name + "' is a vector, but '" +
                           statement.name + "' needs one of its components");
  else if (operand.value)
    malformed(operand, "only an address can have an offset");
}

void Decoder::def(const Operand &operand, Type type) {
  Slot first = 0;
  if (operand.kind == Operand::Sink) {
    first = linker.allocateSlots(getSlots(type));
  } else {
    Symbol symbol = getSymbol(operand, Symbol::Register);
    checkRegister(operand, symbol, type);
    first = symbol.value;
  }
  for (unsigned part = 0; part < getSlots(type); ++part)
    defs.push_back(first + part);
}

void Decoder::useConstant(uint32_t value) {
  uses.push_back(linker.getPreset(Special::Constant, value));
}

void Decoder::useValue(uint64_t value, Type type) {
  if (type == Type::Pred)
    return useConstant(value ? ~0u : 0);
  for (unsigned part = 0; part < getSlots(type); ++part)
    useConstant(part < 2 ? value >> 32 * part : 0);
}

/// The kernel's own frame is at address 0, so it needs no arithmetic.
bool Decoder::isInFrame(const Symbol &symbol) const {
  return linker.isInFunction() && symbol.kind == Symbol::Variable &&
         (symbol.space == Space::Local || symbol.space == Space::Param);
}

void Decoder::useSymbol(const Symbol &symbol, uint64_t offset, unsigned slots) {
  uint64_t address = symbol.value + offset;
  uses.push_back(isInFrame(symbol) ? addToFrame(address)
                                   : linker.getPreset(symbol.base, address));
  for (unsigned part = 1; part < slots; ++part)
    useConstant(address >> 32);
}

bool Decoder::useSpecial(const Operand &operand, Type type) {
  auto [name, axis] = operand.name.split('.');
  // Cooperative groups find the grid's barrier by these two halves.
  if (name == "%reserved_smem_offset_1") {
    useSymbol(*linker.lookUp(groupScratchName), 0, getSlots(type));
    return true;
  }
  if (name == "%envreg1" || name == "%envreg2") {
    uint64_t address = linker.lookUp(gridWorkspaceName)->value;
    useValue(name == "%envreg1" ? address >> 32 : uint32_t(address), type);
    return true;
  }
  std::optional<Special> special =
      llvm::StringSwitch<std::optional<Special>>(name)
          .Case("%tid", Special::Tid)
          .Case("%ntid", Special::Ntid)
          .Case("%ctaid", Special::Ctaid)
          .Case("%nctaid", Special::Nctaid)
          .Case("%clusterid", Special::ClusterId)
          .Case("%nclusterid", Special::NclusterId)
          .Case("%cluster_ctaid", Special::ClusterCtaid)
          .Case("%cluster_nctaid", Special::ClusterNctaid)
          .Case("%cluster_ctarank", Special::ClusterCtarank)
          .Case("%cluster_nctarank", Special::ClusterNctarank)
          .Case("%is_explicit_cluster", Special::IsExplicitCluster)
          .Case("%laneid", Special::LaneId)
          .Case("%warpid", Special::WarpId)
          .Case("%nwarpid", Special::NwarpId)
          .Case("%smid", Special::SmId)
          .Case("%nsmid", Special::NsmId)
          .Case("%lanemask_eq", Special::LanemaskEq)
          .Case("%lanemask_lt", Special::LanemaskLt)
          .Case("%lanemask_le", Special::LanemaskLe)
          .Case("%lanemask_gt", Special::LanemaskGt)
          .Case("%lanemask_ge", Special::LanemaskGe)
          .Case("%dynamic_smem_size", Special::DynamicSmemSize)
          .Case("%total_smem_size", Special::TotalSmemSize)
          .Default(std::nullopt);
  if (!special) {
    for (StringRef other :
         {"%pm", "%envreg", "%gridid", "%reserved_smem", "%aggr_smem",
          "%current_graph", "%clock", "%global"})
      if (name.starts_with(other))
        notModelled("it reads " + name);
    return false;
  }
  bool hasAxes = *special <= Special::ClusterNctaid;
  if (hasAxes ? !llvm::is_contained({"x", "y", "z"}, axis) : !axis.empty())
    return false;
  uses.push_back(linker.getPreset(*special, hasAxes ? axis[0] - 'x' : 0));
  for (unsigned part = 1; part < getSlots(type); ++part)
    useConstant(0);
  return true;
}

void Decoder::derive(llvm::ArrayRef<Slot> results, llvm::ArrayRef<Slot> from,
                     Compute compute, uint32_t variant) {
  Instruction instruction;
  instruction.compute = compute;
  instruction.mode.variant = variant;
  instruction.defs = results.copy(linker.program.allocator);
  instruction.uses = from.copy(linker.program.allocator);
  instruction.statement = &statement;
  instruction.isContinuation = linker.program.code.size() != firstPc;
  linker.program.code.push_back(instruction);
}

Slot Decoder::derive(Slot from, Compute compute, uint32_t variant) {
  Slot result = linker.allocateSlots(1);
  derive(result, from, compute, variant);
  return result;
}

Slot Decoder::negate(Slot predicate) {
  return derive(predicate, [](Row *registers, const Instruction &self) {
    for (unsigned lane = 0; lane < warpSize; ++lane)
      registers[self.defs[0]][lane] = ~registers[self.uses[0]][lane];
  });
}

Slot Decoder::addToFrame(uint32_t offset) {
  auto add = [](Row *registers, const Instruction &self) {
    for (unsigned lane = 0; lane < warpSize; ++lane)
      registers[self.defs[0]][lane] =
          registers[self.uses[0]][lane] + self.mode.variant;
  };
  return derive(linker.program.frameSlot, add, offset);
}

/// The uses are the two halves of the array's address, and the index.
static void computeElementAddress(Row *registers, const Instruction &self) {
  for (unsigned lane = 0; lane < warpSize; ++lane) {
    auto read = [&](unsigned use) { return registers[self.uses[use]][lane]; };
    uint64_t address = llvm::Make_64(read(1), read(0)) +
                       int64_t(int32_t(read(2))) * self.mode.variant;
    registers[self.defs[0]][lane] = llvm::Lo_32(address);
    registers[self.defs[1]][lane] = llvm::Hi_32(address);
  }
}

void Decoder::useElement(const Operand &element, unsigned slots) {
  Symbol array = getSymbol(
      {Operand::Name, false, element.position, element.name}, Symbol::Variable);
  // As for ptxas, the index of an array of vectors counts their components.
  unsigned stride = getBytes(array.type);
  Operand index = element.elements.front();
  uint64_t offset = std::exchange(index.value, 0) * stride;
  if (index.kind == Operand::Integer)
    return useSymbol(array, offset, slots);

  size_t numUses = uses.size();
  useSymbol(array, offset, 2);
  Symbol variable = getSymbol(index, Symbol::Register);
  checkRegister(index, variable, Type::S32);
  useSlot(variable.value);
  Slot address = linker.allocateSlots(2);
  derive({address, address + 1}, llvm::ArrayRef(uses).drop_front(numUses),
         computeElementAddress, stride);
  uses.truncate(numUses);
  for (unsigned part = 0; part < slots; ++part)
    part < 2 ? useSlot(address + part) : useConstant(0);
}

void Decoder::use(const Operand &operand, Type type) {
  switch (operand.kind) {
  case Operand::Element:
    return useElement(operand, getSlots(type));
  case Operand::Integer:
    if (type == Type::F32 || type == Type::F64)
      malformed(operand, "expected a floating-point constant");
    return useValue(operand.value, type);
  case Operand::Float32:
    return useValue(type != Type::F64
                        ? operand.value
                        : llvm::bit_cast<uint64_t>(double(
                              llvm::bit_cast<float>(uint32_t(operand.value)))),
                    type);
  case Operand::Float64:
    return useValue(getBits(type) == 64
                        ? operand.value
                        : llvm::bit_cast<uint32_t>(
                              float(llvm::bit_cast<double>(operand.value))),
                    type);
  case Operand::Name:
    break;
  default:
    malformed(operand, "expected a register or a constant");
    return useValue(0, type);
  }

  std::optional<Symbol> symbol = lookUp(operand.name);
  if (!symbol && useSpecial(operand, type))
    return;
  if (!symbol || symbol->kind == Symbol::Label) {
    getSymbol(operand, Symbol::Register);
    return useValue(0, type);
  }
  if (symbol->kind != Symbol::Register)
    return useSymbol(*symbol, operand.value, getSlots(type));
  checkRegister(operand, *symbol, type);
  if (operand.negated && type != Type::Pred)
    malformed(operand, "only a predicate can be negated");
  Slot first = operand.negated ? negate(symbol->value) : symbol->value;
  if (type != Type::Pred && getBits(type) <= 16 && uses.size() < 8)
    next.narrowUses |= 1 << uses.size();
  for (unsigned part = 0; part < getSlots(type); ++part)
    uses.push_back(first + part);
}

void Decoder::signature(Type result, std::initializer_list<Type> arguments) {
  def(0, result);
  for (unsigned index = 0; index < arguments.size(); ++index)
    use(index + 1, arguments.begin()[index]);
}

int64_t Decoder::useAddress(const Operand &address, Space space) {
  bool isElement = address.kind == Operand::Element;
  if (!isElement &&
      (address.kind != Operand::Address || address.elements.empty())) {
    malformed(address, "expected an address in brackets");
    useValue(0, Type::B64);
    return 0;
  }
  Operand base = isElement ? address : address.elements.front();
  if (base.kind != Operand::Name && base.kind != Operand::Element) {
    useValue(0, Type::B64);
    return immediate(base);
  }
  int64_t offset = std::exchange(base.value, 0);
  std::optional<Symbol> symbol = lookUp(base.name);
  if (symbol && symbol->kind == Symbol::Variable && space == Space::Generic &&
      symbol->space != Space::Global && symbol->space != Space::Const)
    notModelled("it names a variable as a generic address");
  if (base.kind == Operand::Element) {
    useElement(base, 2);
    return offset;
  }
  if (symbol && isInFrame(*symbol)) {
    useSlot(linker.program.frameSlot);
    useConstant(0);
    return symbol->value + offset;
  }
  bool isNarrow =
      symbol && symbol->kind == Symbol::Register && getBits(symbol->type) < 64;
  use(base, isNarrow ? Type::B32 : Type::B64);
  if (isNarrow)
    useConstant(0);
  return offset;
}

//===----------------------------------------------------------------------===//
// Emission
//===----------------------------------------------------------------------===//

void Decoder::finish() {
  Program &program = linker.program;
  next.defs = llvm::ArrayRef(defs).copy(program.allocator);
  next.uses = llvm::ArrayRef(uses).copy(program.allocator);
  next.guard = guard;
  next.guardNegated = statement.guard && statement.guard->negated;
  next.statement = &statement;
  next.isContinuation = program.code.size() != firstPc;
  program.code.push_back(std::exchange(next, {}));
  defs.clear();
  uses.clear();
}

void Decoder::emit(Compute compute, Flow flow) {
  if (!compute)
    notModelled();
  next.compute = compute;
  next.flow = flow;
  finish();
}

void Decoder::emit(Execute execute) {
  next.execute = execute;
  finish();
}
