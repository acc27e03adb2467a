//===- SharedArrays.cpp - The bounds of static shared arrays --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An overrun of one static array lands in the next, where the machine finds
// valid memory. So each address is traced to the array that it is computed
// from. One that cannot be traced to exactly one array is not judged here.
//
//===----------------------------------------------------------------------===//

#include "Check/Check.h"
#include "Machine/Cluster.h"
#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet::emulator;
using llvm::formatv;
using llvm::StringRef;

namespace {
/// What a slot may hold, on any path.
struct Origin {
  enum Kind : uint8_t { Unset, Number, InArray, Unknown };
  Kind kind = Unset;
  const Placement *array = nullptr;

  bool operator==(const Origin &) const = default;
};

class SharedArrayChecker final : public Observer {
public:
  explicit SharedArrayChecker(std::shared_ptr<std::vector<Origin>> origins)
      : origins(std::move(origins)) {}

  void accessed(Warp &warp, const Instruction &instruction,
                const Access &access) override;

private:
  /// By slot.
  std::shared_ptr<std::vector<Origin>> origins;
};
} // namespace

static bool hasMnemonic(const Instruction &instruction,
                        std::initializer_list<StringRef> mnemonics) {
  return instruction.statement &&
         llvm::is_contained(mnemonics,
                            instruction.statement->name.split('.').first);
}

static Origin getOrigin(const Program &program, const Preset &preset) {
  if (preset.special == Special::DynamicShared)
    return {Origin::Unknown};
  if (preset.special != Special::StaticShared)
    return {Origin::Number};
  for (const Placement &array : program.sharedVariables)
    if (array.offset == preset.value && array.size &&
        array.name != groupScratchName)
      return {Origin::InArray, &array};
  return {Origin::Unknown};
}

/// The end of one array, as in `a+64`, has the same slot as the next's start.
static bool displacesName(const Instruction &instruction) {
  return llvm::any_of(instruction.statement->operands, [](const Operand &each) {
    return each.kind == Operand::Element ||
           (each.kind == Operand::Name && each.value);
  });
}

/// The origin of an instruction's first result.
static Origin getOrigin(const Instruction &instruction,
                        llvm::ArrayRef<Origin> origins) {
  if (!instruction.compute)
    return {Origin::Number};
  Origin result{Origin::Number};
  for (auto [index, slot] : llvm::enumerate(instruction.uses)) {
    const Origin &operand = origins[slot];
    if (operand.kind == Origin::Unset)
      return operand;
    if (operand.kind == Origin::Number)
      continue;
    bool staysInArray =
        result.kind == Origin::Number &&
        (hasMnemonic(instruction, {"add", "mad"}) ||
         (!index && hasMnemonic(instruction, {"cvt", "cvta", "mov", "sub"}))) &&
        !displacesName(instruction);
    result = staysInArray ? operand : Origin{Origin::Unknown};
  }
  return result;
}

static std::vector<Origin> findOrigins(const Program &program) {
  std::vector<Origin> origins(program.getNumSlots());
  for (const Preset &preset : program.presets)
    origins[preset.slot] = getOrigin(program, preset);
  for (bool hasChanged = true; std::exchange(hasChanged, false);)
    for (const Instruction &instruction : program.code) {
      Origin result = getOrigin(instruction, origins);
      if (result.kind == Origin::Unset)
        continue;
      for (Slot slot : instruction.defs) {
        Origin &known = origins[slot];
        if (known != result && known.kind != Origin::Unknown) {
          known =
              known.kind == Origin::Unset ? result : Origin{Origin::Unknown};
          hasChanged = true;
        }
        // The high half of an address.
        if (result.kind == Origin::InArray)
          result = {Origin::Number};
      }
    }
  return origins;
}

void SharedArrayChecker::accessed(Warp &warp, const Instruction &instruction,
                                  const Access &access) {
  const Placement *array = instruction.uses.empty()
                               ? nullptr
                               : (*origins)[instruction.uses.front()].array;
  if (!array || access.completion.kind != Completion::Immediate)
    return;
  for (unsigned lane : LanesOf{access.lanes}) {
    Place place = access.places[lane];
    uint64_t offset = uint64_t(place.offset) - array->offset;
    if (offset < array->size || place.region->cta != &warp.cta ||
        !hasMnemonic(instruction, {"atom", "ld", "red", "st"}))
      continue;
    std::string name =
        getObjectName(warp.cluster.launch, {place.region, array->offset});
    std::string size = plural(array->size, "byte");
    Finding finding = makeFinding(
        FindingKind::OutOfBounds, {&warp, &instruction, laneBit(lane)},
        formatv("{0} {1} {2} at byte {3} of '{4}', out of bounds of an array "
                "of {5}",
                getShortName(instruction),
                access.kind == AccessKind::Read ? "reads" : "writes",
                plural(access.size, "byte"), int64_t(offset), name, size),
        formatv("keep the index within the {0} of '{1}', or declare it larger",
                size, name));
    finding.object = name;
    return warp.cluster.stop(std::move(finding));
  }
}

void truchet::emulator::checkSharedArrays(Launch &launch) {
  const Program &program = launch.program;
  if (program.sharedVariables.size() + (launch.dynamicSharedBytes != 0) < 2)
    return;
  auto origins = std::make_shared<std::vector<Origin>>(findOrigins(program));
  launch.observers.push_back([origins](Cluster &) {
    return std::make_unique<SharedArrayChecker>(origins);
  });
}
