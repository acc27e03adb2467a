//===- Report.cpp - Words findings ----------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Report.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::StringRef;
using llvm::Twine;

/// Whether a file comes with nvcc or Triton. Their users want their own line.
static bool isCompilerHeader(StringRef path) {
  return path.contains("/triton/language/") ||
         (path.contains("/include/") &&
          (path.contains("/targets/") || path.contains("/cuda") ||
           path.contains("/nvidia/") || path.starts_with("/usr/include/")));
}

/// Innermost first, and never empty.
static llvm::SmallVector<Location, 2>
getFrames(const Program &program, const Instruction &instruction) {
  constexpr size_t maxFrames = 4;
  const Module &module = *program.module;
  const Statement &statement = *instruction.statement;
  llvm::SmallVector<Location, 2> frames;
  for (unsigned index = statement.sourceLine;
       index && frames.size() < maxFrames;
       index = module.sourceLines[index].inlinedAt) {
    const SourceLine &line = module.sourceLines[index];
    auto file = module.files.find(line.file);
    if (file != module.files.end() && line.line &&
        !(isCompilerHeader(file->second) && line.inlinedAt))
      frames.push_back(
          {file->second, line.line, line.column, statement.position.line});
  }
  if (frames.empty())
    frames.push_back({module.fileName, statement.position.line,
                      statement.position.column, statement.position.line});
  return frames;
}

Location emulator::locate(const Program &program,
                          const Instruction &instruction) {
  return getFrames(program, instruction).front();
}

Location emulator::locateEntry(const Program &program) {
  Position position = program.entry->position;
  return {program.module->fileName, position.line, position.column,
          position.line};
}

std::string emulator::getShortName(const Instruction &instruction) {
  static constexpr StringRef kept[] = {
      "async",        "bulk",          "tensor",    "reduce",      "mma_async",
      "init",         "inval",         "arrive",    "arrive_drop", "expect_tx",
      "complete_tx",  "try_wait",      "test_wait", "wait",        "wait_group",
      "commit_group", "fence",         "mbarrier",  "cluster",     "warp",
      "replace",      "cp_fenceproxy", "red",       "inc",         "dec"};
  llvm::SmallVector<StringRef> parts;
  instruction.statement->name.split(parts, '.');
  StringRef mnemonic = parts.front().trim();
  if (parts.size() > 1 &&
      (mnemonic == "tcgen05" || mnemonic == "clusterlaunchcontrol"))
    return ("'" + mnemonic + "." + parts[1] + "'").str();
  bool isPlain = llvm::is_contained({"ld", "st", "atom", "red"}, mnemonic);
  std::string name = mnemonic.str();
  for (StringRef part : llvm::drop_begin(parts)) {
    if (isPlain ? part == "global" || part == "async" || part == "bulk" ||
                      part.starts_with("shared")
                : (part == "sync" && mnemonic.starts_with("bar")) ||
                      (llvm::is_contained(kept, part) &&
                       (part != "cluster" || mnemonic == "barrier")))
      name += "." + part.str();
  }
  return "'" + name + "'";
}

std::string emulator::plural(int64_t count, StringRef noun) {
  return (Twine(count) + " " + noun + (count == 1 ? "" : "s")).str();
}

std::string emulator::formatRanges(uint32_t mask) {
  std::string text;
  while (mask) {
    unsigned first = llvm::countr_zero(mask);
    unsigned length = llvm::countr_one(mask >> first);
    text += (text.empty() ? "" : ", ") + std::to_string(first);
    if (length > 1)
      text += "-" + std::to_string(first + length - 1);
    mask &= ~llvm::maskTrailingOnes<uint32_t>(first + length);
  }
  return text;
}

namespace {
struct Named {
  std::string name;
  int64_t offset;
};
} // namespace

static std::optional<Named> findLabel(llvm::ArrayRef<Labels::Range> ranges,
                                      uint64_t offset) {
  for (const Labels::Range &range : ranges) {
    uint64_t stride = range.stride ? range.stride : range.size;
    if (offset < range.offset || !stride)
      continue;
    uint64_t index = (offset - range.offset) / stride;
    int64_t within = (offset - range.offset) % stride;
    if (index < range.count && within < range.size)
      return Named{range.count == 1
                       ? range.name
                       : range.name + "[" + std::to_string(index) + "]",
                   within};
  }
  return std::nullopt;
}

/// nvcc calls a `__shared__` variable `_ZZ6kernelPfE4tile`.
static std::string demangleVariable(StringRef name) {
  if (name.starts_with("_Z"))
    for (size_t at = name.find('E'); at != StringRef::npos;
         at = name.find('E', at + 1)) {
      StringRef rest = name.substr(at + 1);
      size_t length = 0;
      if (!rest.consumeInteger(10, length) && rest.size() == length)
        return rest.str();
    }
  return name.str();
}

static std::optional<Named> findName(const Launch &launch, Place place) {
  const Program &program = launch.program;
  const Region &region = *place.region;
  auto findVariable =
      [&](llvm::ArrayRef<Placement> variables) -> std::optional<Named> {
    for (const Placement &variable : variables)
      if (place.offset - variable.offset < variable.size)
        return Named{demangleVariable(variable.name),
                     int64_t(place.offset - variable.offset)};
    return std::nullopt;
  };
  if (region.space == Space::Param)
    return findVariable(program.parameters);
  if (region.space == Space::Local || region.space == Space::Tensor)
    return std::nullopt;
  if (region.space == Space::Shared) {
    if (place.offset < program.dynamicSharedOffset)
      return findVariable(program.sharedVariables);
    uint64_t offset = place.offset - program.dynamicSharedOffset;
    std::optional<Named> named = findLabel(launch.labels.barriers, offset);
    return named ? named : findLabel(launch.labels.buffers, offset);
  }
  std::optional<Named> near;
  for (const Labels::Tensor &tensor : launch.labels.tensors) {
    Named named{tensor.name, int64_t(place.getAddress() - tensor.address)};
    if (uint64_t(named.offset) < tensor.size)
      return named;
    if (launch.memory.findNear(tensor.address) == &region)
      near = named;
  }
  if (near)
    return near;
  if (!region.name.empty())
    return Named{demangleVariable(region.name), int64_t(place.offset)};
  for (const Placement &parameter : program.parameters) {
    uint64_t pointer = 0;
    if (parameter.size == sizeof pointer)
      std::memcpy(&pointer, launch.parameters.data + parameter.offset, 8);
    if (pointer == region.base)
      return Named{parameter.name.str(), int64_t(place.offset)};
  }
  return std::nullopt;
}

std::string emulator::describe(const Launch &launch, Place place) {
  if (std::optional<Named> named = findName(launch, place))
    return llvm::formatv("byte {0} of '{1}'", named->offset, named->name);
  int64_t offset = place.offset;
  switch (place.region->space) {
  case Space::Shared:
    if (offset >= launch.program.dynamicSharedOffset)
      return llvm::formatv("byte {0} of dynamic shared memory",
                           offset - launch.program.dynamicSharedOffset);
    return llvm::formatv("byte {0} of shared memory", offset);
  case Space::Local:
    return "local memory";
  case Space::Tensor:
    return llvm::formatv("lane {0}, column {1} of tensor memory",
                         offset / 4 % tensorLanes, offset / 4 / tensorLanes);
  case Space::Param:
    return llvm::formatv("byte {0} of the parameters", offset);
  default:
    return llvm::formatv("byte {0} of the allocation at {1:x}", offset,
                         place.region->base);
  }
}

std::string emulator::getObjectName(const Launch &launch, Place place) {
  std::optional<Named> named = findName(launch, place);
  return named ? named->name : "";
}

std::string emulator::describe(const Mbarrier &barrier) {
  const Cta &cta = *barrier.place.region->cta;
  const Launch &launch = cta.cluster.launch;
  std::optional<Named> named = findName(launch, barrier.place);
  std::string text = named && !named->offset
                         ? "mbarrier '" + named->name + "'"
                         : "the mbarrier at " + describe(launch, barrier.place);
  if (launch.getCtasPerCluster() > 1)
    text += " in rank " + std::to_string(cta.rank);
  return text;
}

Threads emulator::getThreads(const Launch &launch, const Dim3 &cta,
                             unsigned warp, LaneMask lanes) {
  Threads threads{{cta[0], cta[1], cta[2]}, warp, lanes};
  for (const Labels::Role &role : launch.labels.roles)
    if (warp - role.firstWarp < role.numWarps)
      threads.role = role.name;
  return threads;
}

Remark emulator::makeRemark(const Site &site, const Twine &message) {
  const Warp &warp = *site.warp;
  return {locate(warp.cluster.program, *site.instruction), message.str(),
          getThreads(warp.cluster.launch, warp.cta.id, warp.index, site.lanes)};
}

static void addCallers(Finding &finding, const Program &program,
                       const Instruction &instruction) {
  llvm::SmallVector<Location, 2> frames = getFrames(program, instruction);
  for (Location &caller : llvm::drop_begin(frames))
    finding.notes.push_back({std::move(caller), "called from here"});
}

/// Under nvcc -G, the functions in its headers are called rather than inlined.
/// If the lanes are still in one, this gives the call from the user's code.
static Site findUserCall(Site site) {
  const Program &program = site.warp->cluster.program;
  if (!site.lanes)
    return site;
  for (const Activation &activation :
       llvm::reverse(site.warp->callStacks[*LanesOf{site.lanes}])) {
    const std::vector<Statement> &body = activation.callee->function->body;
    const Statement *statement = site.instruction->statement;
    // What comes from libdevice has no lines at all.
    std::string file = locate(program, *site.instruction).file;
    bool isUsers = file == program.module->fileName
                       ? program.module->files.empty()
                       : !isCompilerHeader(file);
    if (isUsers || statement < body.data() || statement > &body.back())
      break;
    site.instruction = &program.code[activation.call];
  }
  return site;
}

Finding emulator::makeFinding(FindingKind kind, Remark primary) {
  Finding finding;
  finding.kind = kind;
  if (kind == FindingKind::Convention)
    finding.severity = Severity::Warning;
  finding.primary = std::move(primary);
  return finding;
}

Finding emulator::makeFinding(FindingKind kind, const Site &site,
                              const Twine &message, const Twine &cure) {
  Site user = findUserCall(site);
  Finding finding = makeFinding(kind, makeRemark(user, message));
  addCallers(finding, site.warp->cluster.program, *user.instruction);
  finding.cure = cure.str();
  return finding;
}

void emulator::addNote(Finding &finding, const Program &program,
                       const Instruction &instruction, Remark remark) {
  finding.notes.push_back(std::move(remark));
  addCallers(finding, program, instruction);
}

void emulator::addNote(Finding &finding, const Site &site,
                       const Twine &message) {
  if (site.warp)
    addNote(finding, site.warp->cluster.program, *site.instruction,
            makeRemark(site, message));
}

static bool isSameLine(const Location &a, const Location &b) {
  return a.line == b.line && a.file == b.file;
}

static bool isRace(FindingKind kind) {
  return kind == FindingKind::Race || kind == FindingKind::ProxyFence;
}

static bool isAboutOrder(FindingKind kind) {
  return kind >= FindingKind::Race && kind <= FindingKind::Lifetime;
}

/// After a race or a miscount, values and phases go wrong in turn. Only races
/// elsewhere are then told apart from it.
static bool followsFrom(const Finding &later, const Finding &earlier) {
  return isAboutOrder(earlier.kind) &&
         !(isRace(later.kind) && isRace(earlier.kind)) &&
         (isAboutOrder(later.kind) ||
          later.kind == FindingKind::Uninitialized ||
          later.kind == FindingKind::Divergence);
}

static bool repeats(const Finding &later, const Finding &earlier) {
  if (later.kind != earlier.kind &&
      !(isRace(later.kind) && isRace(earlier.kind)))
    return false;
  if (later.kind == FindingKind::Convention)
    return later.cure == earlier.cure;
  if (later.kind == FindingKind::Uninitialized ||
      isSameLine(later.primary.location, earlier.primary.location))
    return true;
  // Which access of a race comes second is up to the schedule.
  return isRace(later.kind) &&
         llvm::any_of(earlier.notes, [&](const Remark &note) {
           return isSameLine(later.primary.location, note.location);
         });
}

/// One missing barrier may leave lanes unordered and warps too. The cure for
/// the threads that are furthest apart mends both.
static bool widens(const Finding &later, const Finding &earlier) {
  return earlier.reach != Reach::None && later.reach > earlier.reach &&
         repeats(later, earlier);
}

void emulator::mergeFindings(std::vector<Finding> &findings,
                             std::vector<Finding> more) {
  // Warnings are of few sorts, so they cannot crowd out an error.
  constexpr size_t maxFindings = 32;
  for (Finding &finding : more) {
    auto narrower = llvm::find_if(findings, [&](const Finding &earlier) {
      return widens(finding, earlier);
    });
    if (narrower != findings.end()) {
      *narrower = std::move(finding);
      continue;
    }
    if (findings.size() == maxFindings ||
        llvm::any_of(findings, [&](const Finding &earlier) {
          return repeats(finding, earlier) || followsFrom(finding, earlier);
        }))
      continue;
    // A read that wins its race is found uninitialized before the race is seen.
    if (isAboutOrder(finding.kind) && finding.kind != FindingKind::Hang)
      llvm::erase_if(findings, [](const Finding &earlier) {
        return earlier.kind == FindingKind::Uninitialized;
      });
    findings.push_back(std::move(finding));
  }
}
