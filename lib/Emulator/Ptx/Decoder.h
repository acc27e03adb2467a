//===- Decoder.h - Turns a statement into instructions ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_PTX_DECODER_H
#define TRUCHET_LIB_EMULATOR_PTX_DECODER_H

#include "Ptx/Linker.h"

#include "llvm/ADT/SmallVector.h"

#include <list>

namespace truchet::emulator {

/// What an instruction's `Decode` function works with. That function takes the
/// qualifiers that it knows, adds defs and uses in the order that its handler
/// reads them, and emits. It need not check for failure: after one, every call
/// is harmless. A qualifier that is left over makes the statement not modelled.
class Decoder {
public:
  Decoder(Linker &linker, const Statement &statement)
      : linker(linker), statement(statement) {}
  void run();

  llvm::StringRef getMnemonic() const { return mnemonic; }

  /// Qualifiers, without their dots.
  bool has(llvm::StringRef qualifier) const;
  bool take(llvm::StringRef qualifier);
  /// Takes the first that is present and returns its index.
  std::optional<unsigned>
  takeOneOf(std::initializer_list<llvm::StringRef> choices);
  /// Takes a qualifier that starts with `prefix`, and returns the rest of it.
  std::optional<llvm::StringRef> takePrefixed(llvm::StringRef prefix);
  /// Takes the first qualifier that is a type.
  Type takeType();
  /// Likewise, and it must be one of `allowed`.
  Type takeType(std::initializer_list<Type> allowed);
  std::optional<Type> peekType() const;
  /// Takes the first qualifier that is a state space.
  Space takeSpace();

  /// Operands. A statement may have none beyond the last that was asked for.
  unsigned getNumOperands() const { return statement.operands.size(); }
  const Operand &operand(unsigned index);
  /// The elements of a vector of `count`; one may be written without braces.
  llvm::ArrayRef<Operand> elements(const Operand &operand, unsigned count);
  int64_t immediate(const Operand &operand);
  /// The type that a register was declared with.
  std::optional<Type> getRegisterType(const Operand &operand);
  Symbol getSymbol(const Operand &operand, Symbol::Kind kind);

  /// Add the operand's slots to the next instruction.
  void def(const Operand &operand, Type type);
  void use(const Operand &operand, Type type);
  void def(unsigned index, Type type) { def(operand(index), type); }
  void use(unsigned index, Type type) { use(operand(index), type); }
  /// Operand 0 is the result, and the others follow in order.
  void signature(Type result, std::initializer_list<Type> arguments);
  /// Adds two slots for the base of an address, and returns its offset.
  int64_t useAddress(const Operand &address, Space space);
  void useConstant(uint32_t value);
  void defSlot(Slot slot) { defs.push_back(slot); }
  void useSlot(Slot slot) { uses.push_back(slot); }
  unsigned getNumUses() const { return uses.size(); }
  /// Marks the uses so far as addresses, masks or selectors.
  void endControlUses() { next.numControlUses = uses.size(); }

  /// Qualities of the next instruction, which emitting resets.
  Instruction next;
  void emit(Compute compute, Flow flow = Flow::Mix);
  void emit(Execute execute);
  template <typename T>
  void emit(Execute execute, const T &details) {
    next.details = keep(details);
    emit(execute);
  }
  /// Copies a value to where it lasts as long as the program.
  template <typename T>
  T *keep(const T &value) {
    static_assert(std::is_trivially_destructible_v<T>);
    return new (linker.program.allocator) T(value);
  }

  /// Accepts the remaining qualifiers and operands, which are only hints.
  void ignoreRest() {
    qualifiers.clear();
    numOperandsSeen = getNumOperands();
  }
  /// The statement is not PTX, so the module does not load.
  void malformed(const llvm::Twine &message);
  /// The statement may be PTX, and ends the run if it is reached.
  void notModelled(const llvm::Twine &reason = "");
  /// Requires a target from `firstSm` on.
  void requireTarget(unsigned firstSm);
  /// Requires a target with the suffix `a` or `f`, and one of the major
  /// versions.
  void requireFamily(std::initializer_list<unsigned> majors,
                     llvm::StringRef examples);

  Linker &linker;
  const Statement &statement;

private:
  void malformed(const Operand &operand, const llvm::Twine &message);
  /// A statement that names what the emulator lacks is not modelled.
  std::optional<Symbol> lookUp(llvm::StringRef name);
  /// Spells a vector register as the vector of its components.
  const Operand &expand(const Operand &operand);
  const Operand &expand(const Operand &&) = delete;
  /// Adds the slots of the address of `array[index]`.
  void useElement(const Operand &element, unsigned slots);
  void useValue(uint64_t value, Type type);
  void useSymbol(const Symbol &symbol, uint64_t offset, unsigned slots);
  bool useSpecial(const Operand &operand, Type type);
  void checkRegister(const Operand &operand, const Symbol &symbol, Type type);
  bool isInFrame(const Symbol &symbol) const;
  /// These compute an operand, ahead of the instruction that is being built.
  void derive(llvm::ArrayRef<Slot> results, llvm::ArrayRef<Slot> from,
              Compute compute, uint32_t variant);
  Slot derive(Slot from, Compute compute, uint32_t variant = 0);
  Slot negate(Slot predicate);
  Slot addToFrame(uint32_t offset);
  void finish();

  llvm::StringRef mnemonic;
  llvm::SmallVector<llvm::StringRef, 8> qualifiers;
  llvm::SmallVector<Slot, 16> defs, uses;
  std::list<Operand> expansions;
  unsigned numOperandsSeen = 0;
  Slot guard = 0;
  size_t firstPc = 0;
  std::optional<std::string> missing;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_PTX_DECODER_H
