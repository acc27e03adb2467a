//===- Functions.cpp - Calls that describe a kernel -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"

#include "llvm/Support/FormatVariadic.h"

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

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

/// The number in the module's `.target`.
static unsigned getTargetSm(const Program &program) {
  llvm::StringRef target = program.module->target.split('_').second;
  unsigned sm = 0;
  return target.consumeInteger(10, sm) ? 0 : sm;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute,
                            CUfunction function) {
  // Programs divide by the number, which only ptxas knows.
  constexpr unsigned assumedRegisters = 32;
  return onKernel(function, [&](Device &device, Kernel &kernel) {
    const Program &program = *kernel.program;
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return give(value, kernel.getMaxThreads());
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
      return give(value, program.staticSharedBytes);
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
      return give(value, program.localBytes);
    case CU_FUNC_ATTRIBUTE_NUM_REGS: {
      unsigned registers = kernel.getEntryRegisters();
      return give(value, registers ? registers : assumedRegisters);
    }
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
      return give(value, getTargetSm(program));
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return give(value, device.architecture.sm);
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return give(value, kernel.maxDynamicSharedBytes);
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
      return give(value, kernel.allowsLargeClusters);
    case CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET:
      return give(value, program.entry->explicitCluster);
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
      return give(
          value,
          program.entry->requiredCluster.value_or(
              Dim3())[attribute - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH]);
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      return give(value, CU_SHAREDMEM_CARVEOUT_DEFAULT);
    case CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES:
    case CU_FUNC_ATTRIBUTE_CACHE_MODE_CA:
    case CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
      return give(value, 0);
    default:
      return device.refuse(
          formatv("there is no function attribute {0}", int(attribute)));
    }
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute,
                            int value) {
  return onKernel(function, [&](Device &device, Kernel &kernel) {
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: {
      int64_t used = kernel.program->dynamicSharedOffset;
      if (value < 0 || used + value > device.architecture.sharedBytesPerCta)
        return device.refuse(formatv(
            "{0} bytes of dynamic and {1} of static shared memory are above "
            "the limit of {2} on {3}",
            value, used, device.architecture.sharedBytesPerCta,
            device.options.arch));
      kernel.maxDynamicSharedBytes = value;
      return CUDA_SUCCESS;
    }
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
      kernel.allowsLargeClusters = value;
      return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
    case CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
      return CUDA_SUCCESS;
    default:
      // Triton tries an attribute of later drivers, and does without it.
      if (attribute > CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)
        return device.refuse(
            formatv("there is no function attribute {0}", int(attribute)));
      return device.refuseAsNotModelled(
          formatv("setting function attribute {0} is not modelled",
                  int(attribute)),
          "", CUDA_ERROR_INVALID_VALUE);
    }
  });
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache) {
  return onKernel(function, [](Device &, Kernel &) { return CUDA_SUCCESS; });
}

CUresult cuFuncGetName(const char **name, CUfunction function) {
  return onKernel(function, [&](Device &, Kernel &kernel) {
    return give(name, kernel.name.c_str());
  });
}

CUresult cuFuncGetModule(CUmodule *module, CUfunction function) {
  return onKernel(function, [&](Device &, Kernel &kernel) {
    return give(module, reinterpret_cast<CUmodule>(kernel.module));
  });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset,
                            size_t *size) {
  return onKernel(function, [&](Device &, Kernel &kernel) {
    const std::vector<Placement> &parameters = kernel.program->parameters;
    if (index >= parameters.size())
      return CUDA_ERROR_INVALID_VALUE;
    give(size, parameters[index].size);
    return give(offset, parameters[index].offset);
  });
}

//===----------------------------------------------------------------------===//
// A library's kernels, which are the same objects
//===----------------------------------------------------------------------===//

static CUfunction asFunction(CUkernel kernel) {
  return reinterpret_cast<CUfunction>(kernel);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  return give(function, asFunction(kernel));
}

CUresult cuKernelGetLibrary(CUlibrary *library, CUkernel kernel) {
  return cuFuncGetModule(reinterpret_cast<CUmodule *>(library),
                         asFunction(kernel));
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute,
                              CUkernel kernel, CUdevice) {
  return cuFuncGetAttribute(value, attribute, asFunction(kernel));
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value,
                              CUkernel kernel, CUdevice) {
  return cuFuncSetAttribute(asFunction(kernel), attribute, value);
}

CUresult cuKernelSetCacheConfig(CUkernel kernel, CUfunc_cache config,
                                CUdevice) {
  return cuFuncSetCacheConfig(asFunction(kernel), config);
}

CUresult cuKernelGetName(const char **name, CUkernel kernel) {
  return cuFuncGetName(name, asFunction(kernel));
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset,
                              size_t *size) {
  return cuFuncGetParamInfo(asFunction(kernel), index, offset, size);
}
