//===- Linker.cpp - Gathers a kernel and what it uses ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Ptx/Linker.h"
#include "Ptx/BlockOrder.h"
#include "Ptx/Decoder.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::StringRef;
using llvm::Twine;

static constexpr uint32_t maxSlots = 1 << 18;
static constexpr uint64_t maxStatements = 1 << 22;
static constexpr uint32_t maxParameterBytes = 32764;
static constexpr uint32_t maxLocalBytes = 512 << 10;
/// For recursion and `alloca`: 16 times what the driver gives by default.
static constexpr uint32_t spareStackBytes = 16 << 10;
static constexpr uint32_t maxSharedBytes = 227 << 10;

LinkContext::LinkContext(const Module &module,
                         const InstructionSet &instructions,
                         Execute reportNotModelled)
    : module(module), instructions(instructions),
      reportNotModelled(reportNotModelled) {
  for (const Variable &variable : module.variables)
    variables[variable.name] = &variable;
  for (const Function &function : module.functions)
    if (function.hasBody || !functions.contains(function.name))
      functions[function.name] = &function;
  for (auto [alias, name] : module.aliases)
    if (const Function *function = functions.lookup(name))
      functions[alias] = function;
}

void Linker::fail(Position position, const Twine &message, FindingKind kind) {
  if (!failure)
    failure = {kind, position, message.str()};
}

Slot Linker::allocateSlots(unsigned count, StringRef name) {
  Slot first = program.getNumSlots();
  program.slotNames.resize(first + count, name);
  return first;
}

Slot Linker::getPreset(Special special, uint32_t value) {
  auto [it, isNew] = presets.try_emplace(uint64_t(special) << 32 | value);
  if (isNew) {
    it->second = allocateSlots(1);
    program.presets.push_back({it->second, special, value});
  }
  return it->second;
}

Placement Linker::place(const Variable &variable, uint32_t &used,
                        uint32_t limit, StringRef what) {
  uint64_t offset = llvm::alignTo(used, variable.alignment);
  if (offset + variable.size > limit) {
    fail(variable.position, "'" + variable.name + "' brings " + what + " to " +
                                Twine(offset + variable.size) +
                                " bytes, above the limit of " + Twine(limit));
    return {};
  }
  used = offset + variable.size;
  return {variable.name, uint32_t(offset), uint32_t(variable.size)};
}

Placement Linker::placeInFrame(const Variable &variable, Frame &frame) {
  frame.alignment = std::max(frame.alignment, variable.alignment);
  return place(variable, frame.size, maxLocalBytes, "local memory");
}

Symbol Linker::allocate(const Variable &variable) {
  Symbol symbol{Symbol::Variable, variable.type, variable.space};
  symbol.size = variable.size;
  symbol.length = variable.length;
  if (variable.isOpaque) {
    symbol.lack = "is a texture, a sampler or a surface";
    return symbol;
  }
  switch (variable.space) {
  case Space::Register:
    symbol.kind = Symbol::Register;
    symbol.value =
        allocateSlots(getSlots(variable.type) * variable.length, variable.name);
    break;
  case Space::Shared:
    symbol.base =
        variable.external ? Special::DynamicShared : Special::StaticShared;
    if (variable.external) {
      dynamicAlignment = std::max(dynamicAlignment, variable.alignment);
      break;
    }
    program.sharedVariables.push_back(place(variable, program.staticSharedBytes,
                                            maxSharedBytes, "shared memory"));
    symbol.value = program.sharedVariables.back().offset;
    break;
  case Space::Local:
  case Space::Param:
    symbol.value = placeInFrame(variable, current->frame).offset;
    break;
  default:
    symbol.value = context.addresses.lookup(&variable);
    if (!symbol.value)
      symbol.lack = "is defined in another module";
  }
  return symbol;
}

void Linker::define(StringRef name, Position position, Symbol symbol) {
  if (!scopes.back().symbols.try_emplace(name, symbol).second)
    fail(position, "'" + name + "' is already declared in this block");
}

void Linker::declare(const Variable &variable) {
  vectorsDeclared |= variable.space == Space::Register && variable.length > 1;
  if (!variable.numbered)
    return define(variable.name, variable.position, allocate(variable));
  scopes.back().numbered[variable.name] = &variable;
}

/// Finds `vector.x` and its like.
std::optional<Symbol> Linker::lookUpComponent(StringRef name) {
  auto [vector, component] = name.split('.');
  std::optional<Symbol> symbol = lookUp(vector);
  size_t index = std::min(StringRef("xyzw").find(component),
                          StringRef("rgba").find(component));
  if (!symbol || symbol->kind != Symbol::Register || symbol->length == 1 ||
      component.size() != 1 || index >= symbol->length)
    return std::nullopt;
  symbol->value += index * getSlots(symbol->type);
  symbol->length = 1;
  return symbol;
}

std::optional<Symbol> Linker::lookUp(StringRef name) {
  StringRef prefix = name.rtrim("0123456789");
  uint64_t number = 0;
  bool isNumbered = !name.drop_front(prefix.size()).getAsInteger(10, number);
  for (Scope &scope : llvm::reverse(scopes)) {
    if (auto it = scope.symbols.find(name); it != scope.symbols.end())
      return it->second;
    const Variable *family = scope.numbered.lookup(prefix);
    if (!isNumbered || !family || number >= *family->numbered)
      continue;
    Variable member = *family;
    member.name = name;
    return scope.symbols[name] = allocate(member);
  }
  if (auto it = moduleSymbols.find(name); it != moduleSymbols.end())
    return it->second;
  if (const Variable *variable = context.variables.lookup(name)) {
    if (variable->space == Space::Local || variable->space == Space::Param)
      fail(variable->position, "'" + name + "' must be declared in a function");
    return moduleSymbols[name] = allocate(*variable);
  }
  const Function *function = context.functions.lookup(name);
  if (!function)
    return name.contains('.') ? lookUpComponent(name) : std::nullopt;
  Symbol symbol{Symbol::Function};
  symbol.value = functionBase + (function - context.module.functions.data());
  return symbol;
}

void Linker::addCall(const Function &function) {
  Callee &callee = program.callees[&function - context.module.functions.data()];
  calls.emplace(current, &callee);
  if (!std::exchange(callee.function, &function))
    queue.push_back(&callee);
}

void Linker::addIndirectCall() {
  allowStackToGrow();
  if (std::exchange(callsIndirectly, true))
    return;
  for (const Function &function : context.module.functions)
    if (function.hasBody && !function.isEntry)
      addCall(function);
}

void Linker::addJump(const Symbol &label, uint32_t *pc) {
  jumps.push_back({uint32_t(program.code.size()), unsigned(label.value), pc});
}

void Linker::endBlock() { blockEnds.push_back(program.code.size()); }

/// A label is visible in the whole of its block, also before it.
void Linker::openScope(llvm::ArrayRef<Statement> rest) {
  scopes.emplace_back();
  unsigned depth = 0;
  for (const Statement &statement : rest) {
    depth += statement.kind == Statement::Open;
    if (statement.kind == Statement::Close && --depth == 0)
      return;
    if (statement.kind != Statement::Label || depth != 1)
      continue;
    Symbol symbol{Symbol::Label};
    symbol.value = labels.size();
    labels.push_back({&statement});
    define(statement.name, statement.position, symbol);
  }
}

void Linker::decodeBody(const Function &function) {
  uint32_t start = program.code.size();
  if (!function.lackingDirective.empty()) {
    auto *directive = new (program.allocator) Statement{
        Statement::Instruction, function.position, function.lackingDirective};
    Decoder(*this, *directive).run();
  }
  for (auto [index, statement] : llvm::enumerate(function.body)) {
    if (++context.numStatements > maxStatements)
      fail(statement.position, "the module exceeds the limit of " +
                                   Twine(maxStatements) + " statements");
    if (program.getNumSlots() > maxSlots)
      fail(statement.position, "the kernel exceeds the limit of " +
                                   Twine(maxSlots) +
                                   " registers and constants");
    if (failure)
      return;
    switch (statement.kind) {
    case Statement::Open:
      openScope(llvm::ArrayRef(function.body).drop_front(index));
      break;
    case Statement::Close:
      scopes.pop_back();
      break;
    case Statement::Declaration:
      declare(function.variables[statement.variable]);
      break;
    case Statement::Label:
      labels[lookUp(statement.name)->value].pc = program.code.size();
      break;
    case Statement::Instruction:
      Decoder(*this, statement).run();
      break;
    }
  }
  auto *end = new (program.allocator)
      Statement{Statement::Instruction, function.body.back().position, "ret"};
  Decoder(*this, *end).run();
  if (failure)
    return;
  for (const Jump &jump : jumps)
    *jump.pc = labels[jump.label].pc;
  rankBlocks(start);
  jumps.clear();
  blockEnds.clear();
}

/// A function ranks below those decoded before it, which include a caller.
void Linker::rankBlocks(uint32_t start) {
  std::vector<uint32_t> leaders = {start, uint32_t(program.code.size())};
  for (const Jump &jump : jumps)
    leaders.push_back(*jump.pc);
  for (uint32_t end : blockEnds)
    leaders.push_back(end + 1);
  llvm::sort(leaders);
  leaders.erase(llvm::unique(leaders), leaders.end());
  auto getBlock = [&](uint32_t pc) -> unsigned {
    return llvm::upper_bound(leaders, pc) - leaders.begin() - 1;
  };

  std::vector<Successors> blocks(leaders.size() - 1);
  for (const Jump &jump : jumps)
    blocks[getBlock(jump.from)].push_back(getBlock(*jump.pc));
  for (unsigned block = 0; block + 1 < blocks.size(); ++block) {
    uint32_t last = leaders[block + 1] - 1;
    if (program.code[last].guard || !llvm::binary_search(blockEnds, last))
      blocks[block].push_back(block + 1);
  }

  lowestRank -= program.code.size() - start;
  uint32_t rank = lowestRank;
  for (unsigned block : orderBlocks(blocks))
    for (uint32_t pc = leaders[block]; pc < leaders[block + 1]; ++pc) {
      program.code[pc].rank = rank++;
      program.code[pc].block = leaders[block];
    }
}

void Linker::decodeCallee(Callee &callee) {
  current = &callee;
  callee.start = program.code.size();
  callee.firstSlot = program.getNumSlots();
  scopes.assign(1, {});
  auto defineAll = [&](llvm::ArrayRef<Variable> variables) {
    std::vector<Placement> placements;
    for (const Variable &variable : variables) {
      if (variable.space == Space::Register && isInFunction()) {
        // No call that passes a register is modelled, so it is never set.
        declare(variable);
        placements.emplace_back();
        continue;
      }
      if (variable.space != Space::Param)
        fail(variable.position, "'" + variable.name + "' must be in .param");
      placements.push_back(isInFunction()
                               ? placeInFrame(variable, callee.frame)
                               : place(variable, program.parameterBytes,
                                       maxParameterBytes, "the parameters"));
      define(variable.name, variable.position,
             {Symbol::Variable, variable.type, Space::Param, Special::Constant,
              placements.back().offset + (isInFunction() ? 0 : parameterBase),
              variable.size, variable.length});
    }
    return placements;
  };
  callee.results = defineAll(callee.function->results);
  callee.parameters = defineAll(callee.function->parameters);
  decodeBody(*callee.function);
  callee.endSlot = program.getNumSlots();
}

/// The deepest chain of frames, found in topological order. What that order
/// never reaches is in a recursion or below one.
uint32_t Linker::measureStack() {
  struct Node {
    unsigned callers = 0;
    uint64_t start = 0;
  };
  std::map<const Callee *, Node> nodes;
  for (auto [caller, callee] : calls)
    ++nodes[callee].callers;
  uint64_t deepest = 0;
  llvm::SmallVector<const Callee *> ready = {&kernel};
  while (!ready.empty()) {
    const Callee *caller = ready.pop_back_val();
    uint64_t end = llvm::alignTo(nodes[caller].start, caller->frame.alignment) +
                   caller->frame.size;
    deepest = std::max(deepest, end);
    for (auto [from, callee] : llvm::make_range(calls.equal_range(caller))) {
      Node &node = nodes[callee];
      node.start = std::max(node.start, end);
      if (--node.callers == 0)
        ready.push_back(callee);
    }
  }
  for (auto &[callee, node] : nodes) {
    stackGrows |= node.callers != 0;
    if (node.callers || callsIndirectly)
      deepest += callee->frame.size + callee->frame.alignment;
  }
  deepest = llvm::alignTo(deepest + (stackGrows ? spareStackBytes : 0), 16);
  return std::min<uint64_t>(deepest, maxLocalBytes);
}

llvm::Error Linker::run() {
  getPreset(Special::Constant, ~0u);
  program.frameSlot = allocateSlots(1);
  program.stackSlot = allocateSlots(1);
  carrySlot = allocateSlots(1);
  kernel.function = program.entry;
  queue.push_back(&kernel);
  for (size_t next = 0; next < queue.size() && !failure; ++next)
    decodeCallee(*queue[next]);
  program.parameters = kernel.parameters;
  program.presets.push_back({program.frameSlot, Special::Constant, 0});
  program.presets.push_back(
      {program.stackSlot, Special::Constant, kernel.frame.size});
  program.localBytes = measureStack();
  program.dynamicSharedOffset =
      llvm::alignTo(program.staticSharedBytes, dynamicAlignment);
  if (failure)
    return context.module.makeError(failure->kind, failure->position,
                                    failure->message);
  return llvm::Error::success();
}

llvm::Expected<std::unique_ptr<Program>> emulator::link(LinkContext &context,
                                                        const Function &entry) {
  auto program = std::make_unique<Program>();
  program->module = &context.module;
  program->entry = &entry;
  if (llvm::Error error = Linker(context, *program).run())
    return error;
  return program;
}
