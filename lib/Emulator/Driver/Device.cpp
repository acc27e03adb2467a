//===- Device.cpp - Loads and launches ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"
#include "Check/Check.h"
#include "Instructions/Arithmetic/Numbers.h"
#include "Instructions/Instructions.h"
#include "Machine/Addressing.h"
#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet::emulator;
using llvm::formatv;

unsigned Kernel::getEntryRegisters() const {
  const Function &entry = *program->entry;
  std::optional<Dim3> bound =
      entry.requiredBlock ? entry.requiredBlock : entry.maxBlock;
  unsigned count = entry.maxRegisters ? entry.maxRegisters : bound ? 256 : 0;
  if (bound)
    count = std::min<uint64_t>(
        count, registersPerSm / llvm::alignTo(getVolume(*bound), 128) /
                   std::max(entry.minCtasPerSm, 1u) / 8 * 8);
  return llvm::alignTo(std::min(count, 256u), 8);
}

unsigned Kernel::getMaxThreads() const {
  const Function &entry = *program->entry;
  return std::min<uint64_t>(
      maxThreadsPerCta,
      getVolume(entry.requiredBlock.value_or(
          entry.maxBlock.value_or(Dim3{maxThreadsPerCta, 1, 1}))));
}

std::vector<Device *> &Device::getContextStack() {
  thread_local std::vector<Device *> stack;
  return stack;
}

Region *Device::allocate(uint64_t size) {
  if (size > options.limits.deviceBytes - allocatedBytes)
    return nullptr;
  Region *region = memory.allocate(size, options.check);
  allocatedBytes += region ? size : 0;
  return region;
}

void Device::release(Region &region) {
  allocatedBytes -= region.storage ? region.size : 0;
  memory.release(region);
}

//===----------------------------------------------------------------------===//
// Modules
//===----------------------------------------------------------------------===//

static llvm::Expected<uint64_t> evaluate(const LinkContext &context, Type type,
                                         const Operand &value) {
  if (value.kind == Operand::Integer)
    return isFloat(type) && getBits(type) > 16 && type == getElementType(type)
               ? encodeNumber(type, int64_t(value.value), Rounding::Nearest)
               : value.value;
  if (value.kind == Operand::Float32 || value.kind == Operand::Float64) {
    Type given = value.kind == Operand::Float32 ? Type::F32 : Type::F64;
    if (getBits(type) == getBits(given))
      return value.value;
    return encodeNumber(getBits(type) == 64 ? Type::F64 : Type::F32,
                        decodeNumber(given, value.value), Rounding::Nearest);
  }
  if (uint64_t address =
          context.addresses.lookup(context.variables.lookup(value.name)))
    return address + value.value;
  if (const Function *function = context.functions.lookup(value.name))
    return functionBase + (function - context.module.functions.data());
  return context.module.makeError(
      FindingKind::Malformed, value.position,
      "expected a constant, a global variable or a function");
}

static llvm::Error placeVariables(Device &device, LoadedModule &module,
                                  LinkContext &context) {
  for (const Variable &variable : context.module.variables) {
    if (variable.external ||
        (variable.space != Space::Global && variable.space != Space::Const))
      continue;
    Region *region = device.allocate(variable.size);
    if (!region)
      return context.module.makeError(
          FindingKind::Limit, variable.position,
          formatv("'{0}' of {1} bytes is beyond the limit of {2} bytes of "
                  "device memory",
                  variable.name, variable.size,
                  device.options.limits.deviceBytes));
    region->name = variable.name;
    region->space = variable.space;
    if (variable.name == heapName)
      region->heap = std::make_unique<Heap>(variable.size);
    fillBytes({region, 0}, 0, variable.size);
    module.variables.push_back(region);
    context.addresses[&variable] = region->base;
  }
  for (const Variable &variable : context.module.variables) {
    Place place = device.memory.find(context.addresses.lookup(&variable), 0);
    for (const Operand &element : variable.initializer) {
      if (!place.region)
        break;
      llvm::Expected<uint64_t> bits = evaluate(context, variable.type, element);
      if (!bits)
        return bits.takeError();
      *bits >>= 8 * element.byte;
      std::memcpy(place.getData(), &*bits,
                  std::min(getBytes(variable.type), 8u));
      place.offset += getBytes(variable.type);
    }
  }
  return llvm::Error::success();
}

static llvm::Error load(Device &device, LoadedModule &module,
                        const char *text) {
  if (llvm::Error error =
          parseModule(text, device.ptxName, device.options.limits.ptxBytes)
              .moveInto(module.syntax))
    return error;
  const Module &syntax = *module.syntax;
  if (!device.architecture.runs(syntax.target))
    return syntax.makeError(FindingKind::Malformed, syntax.targetPosition,
                            "PTX for " + syntax.target +
                                " does not run on the emulated " +
                                device.options.arch);
  LinkContext context(syntax, getInstructionSet(), reportNotModelled);
  if (llvm::Error error = placeVariables(device, module, context))
    return error;
  for (const Function &function : syntax.functions) {
    if (!function.isEntry || !function.hasBody)
      continue;
    Kernel &kernel = module.kernels[function.name];
    if (kernel.program)
      return syntax.makeError(FindingKind::Malformed, function.position,
                              "'" + function.name + "' is already defined");
    if (llvm::Error error = link(context, function).moveInto(kernel.program))
      return error;
    constexpr unsigned withoutOptIn = 48 << 10;
    kernel.maxDynamicSharedBytes =
        withoutOptIn -
        std::min(withoutOptIn, kernel.program->dynamicSharedOffset);
  }
  return llvm::Error::success();
}

CUresult Device::loadModule(CUmodule *handle, const char *text) {
  if (llvm::StringRef(text).starts_with("\177ELF"))
    return refuse("the emulator runs PTX, not a cubin",
                  CUDA_ERROR_INVALID_IMAGE);
  auto *module = reinterpret_cast<CUmodule>(&modules.emplace_back());
  llvm::Error error = load(*this, modules.back(), text);
  if (!error) {
    *handle = module;
    return CUDA_SUCCESS;
  }
  unloadModule(module);
  llvm::handleAllErrors(std::move(error), [&](FindingError &failure) {
    lastRefusal = failure.message();
    results.findings.push_back(std::move(failure.finding));
  });
  return CUDA_ERROR_INVALID_PTX;
}

CUresult Device::unloadModule(CUmodule handle) {
  LoadedModule *module = find(handle);
  if (!module)
    return refuse("no such module", CUDA_ERROR_INVALID_HANDLE);
  for (Region *variable : module->variables)
    release(*variable);
  modules.remove_if([&](LoadedModule &each) { return &each == module; });
  return CUDA_SUCCESS;
}

LoadedModule *Device::find(CUmodule handle) {
  for (LoadedModule &module : modules)
    if (reinterpret_cast<CUmodule>(&module) == handle)
      return &module;
  return nullptr;
}

Kernel *Device::find(CUfunction handle) {
  for (LoadedModule &module : modules)
    for (auto &[name, kernel] : module.kernels)
      if (reinterpret_cast<CUfunction>(&kernel) == handle)
        return &kernel;
  return nullptr;
}

bool Device::isStream(CUstream stream) const {
  return !stream || stream == CU_STREAM_LEGACY ||
         stream == CU_STREAM_PER_THREAD ||
         llvm::any_of(streams, [&](const char &each) {
           return &each == reinterpret_cast<const char *>(stream);
         });
}

//===----------------------------------------------------------------------===//
// Launches
//===----------------------------------------------------------------------===//

unsigned Device::getCtasPerSm(const Kernel &kernel, uint64_t threads,
                              uint64_t dynamicSharedBytes) const {
  if (threads > kernel.getMaxThreads() ||
      dynamicSharedBytes > kernel.maxDynamicSharedBytes)
    return 0;
  threads = llvm::alignTo(threads, warpSize);
  uint64_t shared = llvm::alignTo(kernel.program->dynamicSharedOffset +
                                      dynamicSharedBytes + reservedSharedBytes,
                                  128);
  // Only ptxas knows how many registers a kernel takes, unless the PTX asks.
  const Function &entry = *kernel.program->entry;
  unsigned registers = entry.maxRegisters || entry.minCtasPerSm
                           ? std::max(kernel.getEntryRegisters(), 1u)
                           : 1;
  return std::min<uint64_t>(
      {architecture.ctasPerSm, architecture.threadsPerSm / threads,
       architecture.sharedBytesPerSm / shared,
       std::max<uint64_t>(registersPerSm / (registers * threads), 1)});
}

static std::string format(const Dim3 &dim) {
  return formatv("({0},{1},{2})", dim[0], dim[1], dim[2]);
}

static CUresult configureCluster(Device &device, const Kernel &kernel,
                                 const CUlaunchConfig &config, Launch &launch) {
  const Function &entry = *kernel.program->entry;
  std::optional<Dim3> shape = entry.requiredCluster;
  auto refuse = [&](const llvm::Twine &reason) {
    return device.refuse(reason, CUDA_ERROR_INVALID_CLUSTER_SIZE);
  };
  for (const CUlaunchAttribute &attribute :
       llvm::ArrayRef(config.attrs, config.numAttrs)) {
    if (attribute.id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      continue;
    const auto &dim = attribute.value.clusterDim;
    Dim3 given = {dim.x, dim.y, dim.z};
    if (entry.requiredCluster && given != entry.requiredCluster)
      return refuse("the cluster " + format(given) + " is not the " +
                    format(*entry.requiredCluster) +
                    " that the kernel requires");
    shape = given;
  }
  if (!shape && entry.explicitCluster)
    return refuse("the kernel needs its cluster's shape at launch");
  launch.isExplicitCluster = shape.has_value();
  launch.clusterShape = shape.value_or(Dim3{1, 1, 1});
  unsigned limit = kernel.allowsLargeClusters ? 16 : 8;
  if (entry.maxClusterRank)
    limit = std::min(limit, entry.maxClusterRank);
  for (auto [extent, gridExtent] :
       llvm::zip(launch.clusterShape, launch.grid)) {
    if (!extent || extent > limit || getVolume(launch.clusterShape) > limit)
      return refuse(formatv("the cluster {0} does not have 1 to {1} CTAs",
                            format(launch.clusterShape), limit));
    if (gridExtent % extent)
      return refuse("the grid " + format(launch.grid) +
                    " is not a multiple of the cluster " +
                    format(launch.clusterShape));
  }
  return CUDA_SUCCESS;
}

/// The SMs in each group (GPC) of the usual chip. Those of 132 and 148 SMs give
/// the numbers of resident clusters that others have measured; chips vary.
static llvm::ArrayRef<unsigned> getSmGroups(const Architecture &architecture) {
  static constexpr unsigned of132[] = {18, 18, 18, 18, 18, 18, 16, 8};
  static constexpr unsigned of148[] = {20, 20, 20, 18, 18, 18, 18, 10, 2, 2, 2};
  static constexpr unsigned unmeasured[] = {16};
  switch (architecture.usualSms) {
  case 132:
    return of132;
  case 148:
    return of148;
  default:
    return unmeasured;
  }
}

/// A cluster lies within one group. Any number of SMs fills the usual chip's
/// groups in order, and then starts over.
static uint64_t countResidentClusters(const Device &device, uint64_t ctasPerSm,
                                      unsigned ctasPerCluster) {
  llvm::ArrayRef<unsigned> groups = getSmGroups(device.architecture);
  unsigned smsPerChip = llvm::sum_of(groups);
  uint64_t wholeChips = device.options.sms / smsPerChip;
  unsigned rest = device.options.sms % smsPerChip;
  uint64_t count = 0;
  for (unsigned sms : groups) {
    unsigned ofRest = std::min(sms, rest);
    rest -= ofRest;
    count += wholeChips * (sms * ctasPerSm / ctasPerCluster) +
             ofRest * ctasPerSm / ctasPerCluster;
  }
  return count;
}

CUresult Device::configure(const Kernel &kernel, const CUlaunchConfig &config,
                           Launch &launch) {
  const Function &entry = *kernel.program->entry;
  Dim3 grid = launch.grid = {config.gridDimX, config.gridDimY, config.gridDimZ};
  Dim3 block =
      launch.block = {config.blockDimX, config.blockDimY, config.blockDimZ};
  if (llvm::is_contained(grid, 0u) || grid[0] > INT32_MAX || grid[1] > 65535 ||
      grid[2] > 65535)
    return refuse("the grid " + format(grid) +
                  " is not between (1,1,1) and (2147483647,65535,65535)");
  if (llvm::is_contained(block, 0u) || block[0] > 1024 || block[1] > 1024 ||
      block[2] > 64 || getVolume(block) > kernel.getMaxThreads())
    return refuse(formatv("the block {0} does not have 1 to {1} threads, at "
                          "most 64 of them along z",
                          format(block), kernel.getMaxThreads()));
  if (entry.requiredBlock && block != entry.requiredBlock)
    return refuse("the block " + format(block) + " is not the " +
                  format(*entry.requiredBlock) + " that the kernel requires");
  if (config.sharedMemBytes > kernel.maxDynamicSharedBytes ||
      kernel.program->dynamicSharedOffset > architecture.sharedBytesPerCta)
    return refuse(formatv("{0} bytes of dynamic shared memory, after {1} of "
                          "static, are above the kernel's limit of {2}",
                          config.sharedMemBytes,
                          kernel.program->dynamicSharedOffset,
                          kernel.maxDynamicSharedBytes));
  if (config.numAttrs && !config.attrs)
    return refuse("the launch's attributes are null");
  if (CUresult result = configureCluster(*this, kernel, config, launch))
    return result;
  launch.dynamicSharedBytes = config.sharedMemBytes;
  launch.entryRegisters = kernel.getEntryRegisters();
  unsigned ctasPerSm =
      getCtasPerSm(kernel, getVolume(block), config.sharedMemBytes);
  // Even too few SMs run one whole cluster.
  launch.maxResidentClusters = std::max<uint64_t>(
      countResidentClusters(*this, ctasPerSm, launch.getCtasPerCluster()), 1);
  return CUDA_SUCCESS;
}

static CUresult packParameters(Device &device, Launch &launch,
                               void **parameters, void **extra) {
  const Program &program = launch.program;
  Region &packed = launch.parameters;
  packed.space = Space::Param;
  packed.base = parameterBase;
  if (!packed.allocate(program.parameterBytes, false))
    return CUDA_ERROR_OUT_OF_MEMORY;
  if (parameters && extra)
    return device.refuse(
        "parameters are given both one by one and as a buffer");
  if (extra) {
    const void *buffer = nullptr;
    const size_t *size = nullptr;
    for (; *extra != CU_LAUNCH_PARAM_END; extra += 2)
      if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
        buffer = extra[1];
      else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
        size = static_cast<const size_t *>(extra[1]);
      else
        return device.refuse("unknown key among the launch's extras");
    if (!buffer || !size || *size < packed.size)
      return device.refuse(
          formatv("the kernel needs a buffer of {0} bytes", packed.size));
    std::memcpy(packed.data, buffer, packed.size);
    return CUDA_SUCCESS;
  }
  for (auto [index, parameter] : llvm::enumerate(program.parameters)) {
    if (!parameters || !parameters[index])
      return device.refuse("parameter '" + parameter.name + "' has no value");
    std::memcpy(packed.data + parameter.offset, parameters[index],
                parameter.size);
  }
  return CUDA_SUCCESS;
}

static CUresult getErrorCode(FindingKind kind) {
  switch (kind) {
  case FindingKind::OutOfBounds:
    return CUDA_ERROR_ILLEGAL_ADDRESS;
  case FindingKind::Misaligned:
    return CUDA_ERROR_MISALIGNED_ADDRESS;
  case FindingKind::Hang:
    return CUDA_ERROR_LAUNCH_TIMEOUT;
  case FindingKind::NotModelled:
    return CUDA_ERROR_NOT_SUPPORTED;
  case FindingKind::Limit:
    return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  default:
    return CUDA_ERROR_LAUNCH_FAILED;
  }
}

CUresult Device::launch(const Kernel &kernel, const CUlaunchConfig &config,
                        void **parameters, void **extra) {
  Launch launch{options, architecture, *kernel.program, memory,
                std::exchange(labels, {})};
  if (CUresult result = configure(kernel, config, launch))
    return result;
  if (CUresult result = packParameters(*this, launch, parameters, extra))
    return result;
  if (options.check) {
    checkOrdering(launch);
    checkMmaRegisters(launch);
  }
  if (options.count)
    countTraffic(launch, results.counts.emplace_back());
  std::vector<Finding> findings = launch.run();
  CUresult result = CUDA_SUCCESS;
  auto error = llvm::find_if(findings, [](const Finding &finding) {
    return finding.severity == Severity::Error;
  });
  if (error != findings.end()) {
    result = refuse(FindingError(*error).message(), getErrorCode(error->kind));
    std::rotate(findings.begin(), error, error + 1);
  }
  mergeFindings(results.findings, std::move(findings));
  return result;
}
