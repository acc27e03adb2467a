//===- Arguments.cpp - Names a launch's arguments -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// PTX does not keep the names of a kernel's parameters. A client may give them.
// Otherwise they are read from the C++ that the line information points to.
//
//===----------------------------------------------------------------------===//

#include "Driver/Arguments.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;
using llvm::StringRef;

Labels &emulator::getPendingLabels() {
  thread_local Labels labels;
  return labels;
}

CUresult cuTruchetLabelLaunch(cuda::LabelKind kind, const char *name,
                              uint64_t start, uint64_t size) {
  constexpr uint32_t barrierBytes = 8;
  if (!name)
    return CUDA_ERROR_INVALID_VALUE;
  Labels &labels = getPendingLabels();
  uint32_t first = start, count = size;
  switch (kind) {
  case cuda::LabelKind::Tensor:
    labels.tensors.push_back({name, start, size});
    return CUDA_SUCCESS;
  case cuda::LabelKind::Buffer:
    labels.buffers.push_back({name, first, count});
    return CUDA_SUCCESS;
  case cuda::LabelKind::Barriers:
    labels.barriers.push_back(
        {name, first, barrierBytes, std::max(count / barrierBytes, 1u)});
    return CUDA_SUCCESS;
  case cuda::LabelKind::Role:
    labels.roles.push_back({name, first, count});
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuTruchetFuncNameParameters(CUfunction function,
                                     const char *const *names, unsigned count) {
  return onKernel(function, [&](Device &, Kernel &kernel) {
    if (count && !names)
      return CUDA_ERROR_INVALID_VALUE;
    kernel.parameterNames.emplace(names, names + count);
    return CUDA_SUCCESS;
  });
}

//===----------------------------------------------------------------------===//
// Reading the source
//===----------------------------------------------------------------------===//

static bool isInIdentifier(char c) { return llvm::isAlnum(c) || c == '_'; }

/// Takes an identifier or one other character, and skips comments.
static StringRef takeToken(StringRef &text) {
  while (text = text.ltrim(), text.starts_with("//") || text.starts_with("/*"))
    text = text.drop_front(2).split(text[1] == '/' ? "\n" : "*/").second;
  StringRef token = text.take_while(isInIdentifier);
  if (token.empty())
    token = text.take_front();
  text = text.drop_front(token.size());
  return token;
}

/// The names in the parameter list whose parenthesis has just been taken. One
/// that is missing is empty.
static std::vector<std::string> takeParameterNames(StringRef text) {
  std::vector<std::string> names(1);
  unsigned depth = 0;
  bool hasType = false, isInDefault = false;
  for (StringRef token; !(token = takeToken(text)).empty();) {
    if (StringRef("(<[{").contains(token)) {
      ++depth;
    } else if (StringRef(")>]}").contains(token)) {
      if (!depth--)
        return names;
    } else if (depth) {
      continue;
    } else if (token == ",") {
      names.emplace_back();
      hasType = isInDefault = false;
    } else if (token == "=") {
      isInDefault = true;
    } else if (!isInDefault) {
      bool isName = hasType && isInIdentifier(token.front()) &&
                    token != "__restrict__" && token != "const";
      names.back() = isName ? token : "";
      hasType = true;
    }
  }
  return {};
}

/// The name without its scope, template arguments and parameters.
static std::string getBaseName(const std::string &mangled) {
  llvm::ItaniumPartialDemangler demangler;
  if (demangler.partialDemangle(mangled.c_str()))
    return mangled;
  std::unique_ptr<char, decltype(&std::free)> name(
      demangler.getFunctionBaseName(nullptr, nullptr), std::free);
  return name ? name.get() : mangled;
}

/// nvcc gives a kernel's first instructions the line of its declaration.
static std::vector<std::string> readParameterNames(const Kernel &kernel) {
  const Program &program = *kernel.program;
  const Module &module = *program.module;
  auto first = llvm::find_if(program.entry->body, [](const Statement &each) {
    return each.sourceLine;
  });
  if (first == program.entry->body.end())
    return {};
  const SourceLine &line = module.sourceLines[first->sourceLine];
  auto file = module.files.find(line.file);
  if (file == module.files.end() ||
      !llvm::sys::fs::is_regular_file(file->second))
    return {};
  auto source = llvm::MemoryBuffer::getFile(file->second);
  if (!source)
    return {};

  StringRef text = (*source)->getBuffer();
  for (unsigned number = 1; number < line.line && !text.empty(); ++number)
    text = text.split('\n').second;
  std::string name = getBaseName(kernel.name);
  // A Python function's parameters are not its kernel's.
  for (StringRef token;
       !(token = takeToken(text)).empty() && token != "{" && token != "def";) {
    if (token != name || takeToken(text) != "(")
      continue;
    std::vector<std::string> names = takeParameterNames(text);
    // A macro or a pack may stand for several.
    if (names.size() == program.parameters.size())
      return names;
    break;
  }
  return {};
}

//===----------------------------------------------------------------------===//
// Labels
//===----------------------------------------------------------------------===//

static std::string getParameterName(const Kernel &kernel, size_t index) {
  const std::vector<std::string> &names = *kernel.parameterNames;
  if (index < names.size() && !names[index].empty())
    return names[index];
  // A client may also write the name into the PTX, as in `k_param_3$scale`.
  StringRef suffix = kernel.program->parameters[index].name.rsplit('$').second;
  if (!suffix.empty() && !suffix.contains("_param_"))
    return suffix.str();
  return "argument " + std::to_string(index + 1);
}

void emulator::labelArguments(Kernel &kernel, Launch &launch) {
  if (!kernel.parameterNames)
    kernel.parameterNames = readParameterNames(kernel);
  std::set<const Region *> labelled;
  for (const Labels::Tensor &tensor : launch.labels.tensors)
    labelled.insert(launch.memory.findNear(tensor.address));

  // Of several pointers into one allocation, the last before an access names
  // it.
  std::map<CUdeviceptr, Labels::Tensor, std::greater<>> tensors;
  for (auto [index, parameter] : llvm::enumerate(launch.program.parameters)) {
    // A structure or a tensor map may hold pointers too.
    for (size_t offset = 0; offset + sizeof(CUdeviceptr) <= parameter.size;
         offset += sizeof(CUdeviceptr)) {
      CUdeviceptr address = 0;
      std::memcpy(&address, launch.parameters.data + parameter.offset + offset,
                  sizeof address);
      Place place = launch.memory.find(address, 0);
      // One that points nowhere is named too, unless it is more like a count.
      if (place.region ? labelled.contains(place.region)
                       : address <= UINT32_MAX)
        continue;
      uint64_t size = place.region ? place.region->size - place.offset : 0;
      std::string name = getParameterName(kernel, index);
      if (offset)
        name = llvm::formatv("the pointer at byte {0} of {1}", offset, name);
      tensors.try_emplace(address,
                          Labels::Tensor{std::move(name), address, size});
    }
  }
  llvm::append_range(launch.labels.tensors, llvm::make_second_range(tensors));
}
