//===- SystemCalls.cpp - Device printf and assert -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Instructions.h"
#include "Machine/Addressing.h"
#include "Machine/Report.h"

#include "llvm/Support/Format.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;
using llvm::StringRef;

static constexpr size_t maxStringBytes = 1 << 16;
static constexpr size_t maxPrintedBytes = 16 << 20;

namespace {
struct SystemCall {
  llvm::ArrayRef<Placement> results, arguments;
  /// The address of the heap.
  uint64_t heap = 0;
};

/// Reads one lane's memory. After a bad address everything reads as zero.
struct Caller {
  uint64_t read(Space space, uint64_t address, unsigned size) const {
    uint64_t value = 0;
    if (warp.cluster.isStopped() ||
        ++warp.cluster.work > warp.cluster.launch.options.limits.instructions)
      return value;
    Place place =
        resolve(warp, instruction, lane, space, address, size, 1, false);
    if (place.region)
      std::memcpy(&value, place.getData(), size);
    return value;
  }
  uint64_t getArgument(unsigned index) const {
    const Placement &argument = instruction.get<SystemCall>().arguments[index];
    return read(Space::Local, getFrame() + argument.offset,
                std::min(argument.size, 8u));
  }
  void setResult(uint64_t value) const {
    for (const Placement &result : instruction.get<SystemCall>().results) {
      Place place = getLocal(warp, lane, getFrame() + result.offset);
      fillBytes(place, 0, result.size);
      std::memcpy(place.getData(), &value, std::min(result.size, 8u));
    }
  }
  uint32_t getFrame() const {
    return warp.registers[warp.cluster.program.frameSlot][lane];
  }
  std::string readString(uint64_t address) const {
    std::string text = address ? "" : "(null)";
    while (address && text.size() < maxStringBytes)
      if (char c = read(Space::Generic, address++, 1))
        text += c;
      else
        break;
    return text;
  }

  Warp &warp;
  const Instruction &instruction;
  unsigned lane;
};
} // namespace

/// Prints one conversion, whose text after the `%` starts `format`. The host's
/// printf sees only a specification rebuilt from parts that are known safe.
static void printConversion(const Caller &caller, StringRef &format,
                            uint64_t &arguments, llvm::raw_ostream &os) {
  constexpr int maxWidth = 1024;
  auto nextArgument = [&](unsigned size) {
    arguments = llvm::alignTo(arguments, size) + size;
    return caller.read(Space::Generic, arguments - size, size);
  };
  auto takeNumber = [&](int absent) {
    unsigned digits = 0;
    int number = format.consume_front("*")            ? int(nextArgument(4))
                 : !format.consumeInteger(10, digits) ? int(digits)
                                                      : absent;
    return std::clamp(number, -maxWidth, maxWidth);
  };
  StringRef start = format;
  format = format.ltrim("-+ #0");
  std::string spec = "%" + start.drop_back(format.size()).str() + "*.*";
  int width = takeNumber(0);
  int precision = format.consume_front(".") ? takeNumber(0) : -1;
  StringRef length =
      format.take_while([](char c) { return StringRef("hlzjt").contains(c); });
  format = format.drop_front(length.size());
  char letter = format.empty() ? '\0' : format.front();
  format = format.substr(1);
  auto print = [&](StringRef prefix, auto value) {
    os << llvm::format((spec + prefix.str() + letter).c_str(), width, precision,
                       value);
  };
  if (StringRef("diouxX").contains(letter) && !length.empty() &&
      length[0] != 'h')
    print("ll", static_cast<long long>(nextArgument(8)));
  else if (StringRef("diouxX").contains(letter))
    print(length.take_front(length == "hh" ? 2 : 1), int(nextArgument(4)));
  else if (StringRef("fFeEgGaA").contains(letter))
    print("", llvm::bit_cast<double>(nextArgument(8)));
  else if (letter == 's')
    print("", caller.readString(nextArgument(8)).c_str());
  else if (letter == 'c')
    print("", int(nextArgument(4)));
  else if (letter == 'p')
    os << llvm::format_hex(nextArgument(8), 0);
  else
    os << '%' << (letter == '%' ? "" : start.drop_back(format.size()));
}

static void executePrint(Warp &warp, const Instruction &instruction,
                         LaneMask lanes) {
  std::string &printed = warp.cluster.printed;
  llvm::raw_string_ostream os(printed);
  for (unsigned lane : LanesOf{lanes}) {
    Caller caller{warp, instruction, lane};
    std::string text = caller.readString(caller.getArgument(0));

    uint64_t arguments = caller.getArgument(1);
    for (StringRef format = text;
         !format.empty() && printed.size() < maxPrintedBytes;) {
      StringRef plain = format.take_until([](char c) { return c == '%'; });
      os << plain;
      format = format.drop_front(plain.size());
      if (format.consume_front("%"))
        printConversion(caller, format, arguments, os);
    }
    caller.setResult(0);
  }
}

static void executeAssertFail(Warp &warp, const Instruction &instruction,
                              LaneMask lanes) {
  Caller caller{warp, instruction, *LanesOf{lanes}};
  Finding finding = makeFinding(FindingKind::Trap, {&warp, &instruction, lanes},
                                "assertion failed: " +
                                    caller.readString(caller.getArgument(0)));
  Location &location = finding.primary.location;
  if (!instruction.statement->sourceLine)
    location = {caller.readString(caller.getArgument(1)),
                unsigned(caller.getArgument(2)), 1, location.ptxLine};
  warp.cluster.stop(std::move(finding));
}

static Region &getHeap(Warp &warp, const Instruction &instruction) {
  return *warp.cluster.launch.memory.findNear(
      instruction.get<SystemCall>().heap);
}

static void executeMalloc(Warp &warp, const Instruction &instruction,
                          LaneMask lanes) {
  Region &region = getHeap(warp, instruction);
  for (unsigned lane : LanesOf{lanes}) {
    Caller caller{warp, instruction, lane};
    uint64_t size = caller.getArgument(0);
    if (!region.heap->hasRoom(size)) {
      caller.setResult(0);
      continue;
    }
    std::optional<uint64_t> offset = region.heap->allocate(size);
    if (!offset)
      return warp.cluster.stop(makeFinding(
          FindingKind::Limit, {&warp, &instruction, laneBit(lane)},
          "the emulator does not reuse freed memory, and its heap of " +
              plural(region.size, "byte") + " is used up"));
    poisonBytes({&region, *offset}, size);
    caller.setResult(region.base + *offset);
  }
}

static void executeFree(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  Region &region = getHeap(warp, instruction);
  for (unsigned lane : LanesOf{lanes}) {
    uint64_t address = Caller{warp, instruction, lane}.getArgument(0);
    if (address && !region.heap->release(address - region.base))
      return warp.cluster.stop(makeFinding(
          FindingKind::InvalidOperand, {&warp, &instruction, laneBit(lane)},
          "'free' of 0x" + llvm::Twine::utohexstr(address) +
              ", which is already freed or did not come from 'malloc'"));
  }
}

bool emulator::decodeSystemCall(Decoder &decoder, StringRef name,
                                llvm::ArrayRef<Placement> results,
                                llvm::ArrayRef<Placement> arguments) {
  if (name == "vprintf" && arguments.size() == 2)
    decoder.emit(executePrint, SystemCall{results, arguments});
  else if (name == "__assertfail" && arguments.size() == 5)
    decoder.emit(executeAssertFail, SystemCall{results, arguments});
  else if ((name == "malloc" || name == "free") && arguments.size() == 1)
    decoder.emit(
        name == "free" ? executeFree : executeMalloc,
        SystemCall{results, arguments, decoder.linker.lookUp(heapName)->value});
  else
    return false;
  return true;
}
