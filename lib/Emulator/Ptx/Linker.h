//===- Linker.h - Gathers a kernel and what it uses -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_PTX_LINKER_H
#define TRUCHET_LIB_EMULATOR_PTX_LINKER_H

#include "Ptx/Program.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringMap.h"

namespace truchet::emulator {

class Decoder;
using Decode = void (*)(Decoder &);
/// By mnemonic, such as "ld".
using InstructionSet = llvm::StringMap<Decode>;

/// What the kernels of a module share.
struct LinkContext {
  LinkContext(const Module &module, const InstructionSet &instructions,
              Execute reportNotModelled);

  const Module &module;
  const InstructionSet &instructions;
  /// Stands in for what the emulator lacks; its details are a StringRef.
  Execute reportNotModelled;
  llvm::StringMap<const Variable *> variables;
  llvm::StringMap<const Function *> functions;
  /// Of the global and constant variables.
  llvm::DenseMap<const Variable *, uint64_t> addresses;
  /// Statements decoded so far, in all kernels.
  uint64_t numStatements = 0;
};

/// Decodes a kernel with the functions that it calls. Fails with a
/// `FindingError`.
llvm::Expected<std::unique_ptr<Program>> link(LinkContext &context,
                                              const Function &entry);

/// What a name stands for.
struct Symbol {
  enum Kind : uint8_t { Register, Variable, Function, Label };
  Kind kind = Register;
  Type type = Type::B32;
  Space space = Space::Register;
  /// For a variable in shared memory, which part it is in.
  Special base = Special::Constant;
  /// A slot, an address or an offset in the frame, or the index of a label.
  uint64_t value = 0;
  uint64_t size = 0;
  /// 2 or 4 for a vector. Those in registers have consecutive slots.
  unsigned length = 1;
  /// Why no statement that names it is modelled; empty for most.
  llvm::StringRef lack;
};

/// Resolves names, and gives out slots and memory, while a kernel is decoded.
class Linker {
public:
  Linker(LinkContext &context, Program &program)
      : context(context), program(program) {}
  llvm::Error run();

  std::optional<Symbol> lookUp(llvm::StringRef name);
  Slot allocateSlots(unsigned count, llvm::StringRef name = "");
  Slot getPreset(Special special, uint32_t value);
  /// The flag that `add.cc` sets.
  Slot getCarrySlot() const { return carrySlot; }
  /// Notes a call from the function being decoded, and queues its target.
  void addCall(const Function &function);
  /// Likewise, of any function in the module.
  void addIndirectCall();
  /// Notes that the frames alone do not bound the stack.
  void allowStackToGrow() { stackGrows = true; }
  bool hasVectorRegisters() const { return vectorsDeclared; }
  bool isInFunction() const { return current != &kernel; }
  /// Notes that the next instruction may jump to the label, whose address is
  /// later written to `pc`.
  void addJump(const Symbol &label, uint32_t *pc);
  /// Notes that lanes whose guard holds do not go on from the next instruction.
  void endBlock();
  llvm::ArrayRef<Operand> getBranchTargets(const Symbol &label) const {
    return labels[label.value].statement->operands;
  }
  void fail(Position position, const llvm::Twine &message,
            FindingKind kind = FindingKind::Malformed);
  bool hasFailed() const { return failure.has_value(); }

  LinkContext &context;
  Program &program;

private:
  struct Scope {
    llvm::StringMap<Symbol> symbols;
    /// Registers get their slots when first used.
    llvm::StringMap<const Variable *> numbered;
  };
  struct Label {
    const Statement *statement;
    uint32_t pc = 0;
  };
  struct Jump {
    uint32_t from;
    unsigned label;
    uint32_t *pc;
  };

  Placement place(const Variable &variable, uint32_t &used, uint32_t limit,
                  llvm::StringRef what);
  Placement placeInFrame(const Variable &variable, Frame &frame);
  Symbol allocate(const Variable &variable);
  void define(llvm::StringRef name, Position position, Symbol symbol);
  void declare(const Variable &variable);
  std::optional<Symbol> lookUpComponent(llvm::StringRef name);
  void openScope(llvm::ArrayRef<Statement> rest);
  void decodeBody(const Function &function);
  void decodeCallee(Callee &callee);
  void rankBlocks(uint32_t start);
  uint32_t measureStack();

  std::vector<Scope> scopes;
  llvm::StringMap<Symbol> moduleSymbols;
  llvm::DenseMap<uint64_t, Slot> presets;
  std::vector<Label> labels;
  std::vector<Jump> jumps;
  std::vector<uint32_t> blockEnds;
  /// The root of the call graph.
  Callee kernel;
  Callee *current = &kernel;
  std::vector<Callee *> queue;
  std::multimap<const Callee *, const Callee *> calls;
  bool callsIndirectly = false, stackGrows = false, vectorsDeclared = false;
  Slot carrySlot = 0;
  unsigned dynamicAlignment = 16;
  uint32_t lowestRank = UINT32_MAX;
  struct Failure {
    FindingKind kind;
    Position position;
    std::string message;
  };
  std::optional<Failure> failure;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_PTX_LINKER_H
