//===- Modules.cpp - Calls that load PTX ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"
#include "Driver/Fatbin.h"
#include "Instructions/Arithmetic/Numbers.h"
#include "Instructions/Instructions.h"
#include "Machine/Addressing.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"

#include <cstring>
#include <dlfcn.h>

using namespace truchet::emulator;
using llvm::formatv;
using llvm::StringRef;

//===----------------------------------------------------------------------===//
// Loading PTX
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

static llvm::Error load(Device &device, LoadedModule &module, StringRef text,
                        StringRef fileName) {
  if (llvm::Error error =
          parseModule(text, fileName.empty() ? "<ptx>" : fileName,
                      device.options.limits.ptxBytes)
              .moveInto(module.syntax))
    return error;
  Module &syntax = *module.syntax;
  for (const Function &function : llvm::reverse(syntax.functions))
    if (fileName.empty() && function.isEntry)
      syntax.fileName = (function.name + ".ptx").str();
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
    kernel.module = &module;
    kernel.name = function.name;
    kernel.maxDynamicSharedBytes =
        sharedBytesWithoutOptIn -
        std::min(sharedBytesWithoutOptIn, kernel.program->dynamicSharedOffset);
    device.kernels.insert(&kernel);
  }
  return llvm::Error::success();
}

static void release(Device &device, LoadedModule &module) {
  for (Region *variable : module.variables)
    device.release(*variable);
  for (auto &[name, kernel] : module.kernels)
    device.kernels.erase(&kernel);
}

static CUresult loadPtx(Device &device, CUmodule *handle, const char *text,
                        StringRef fileName) {
  auto module = std::make_shared<LoadedModule>();
  llvm::Error error = load(device, *module, text, fileName);
  if (!error)
    return give(handle, device.modules.add(std::move(module)));
  release(device, *module);
  llvm::handleAllErrors(std::move(error), [&](FindingError &failure) {
    device.lastRefusal = failure.message();
    device.report(std::move(failure.finding));
  });
  return CUDA_ERROR_INVALID_PTX;
}

//===----------------------------------------------------------------------===//
// Other images
//===----------------------------------------------------------------------===//

namespace {
struct Image {
  const char *data;
  /// Known only for a file.
  uint64_t size = UINT64_MAX;
  /// The file, program or library that holds it, if that is known.
  std::string origin;

  std::string describe() const {
    return origin.empty() ? "a module" : "'" + origin + "'";
  }
};
} // namespace

static CUresult loadFatbin(Device &device, CUmodule *handle,
                           const Image &image) {
  auto refuseDamaged = [&](llvm::Error error) {
    return device.refuseAsNotModelled("cannot load " + image.describe() + ": " +
                                          llvm::toString(std::move(error)),
                                      "", CUDA_ERROR_INVALID_IMAGE);
  };
  llvm::Expected<std::vector<EmbeddedPtx>> list =
      listPtx(image.data, image.size);
  if (!list)
    return refuseDamaged(list.takeError());
  for (const EmbeddedPtx &ptx : *list) {
    if (!device.architecture.runs(ptx.target))
      continue;
    llvm::Expected<std::string> text = ptx.read(device.options.limits.ptxBytes);
    if (!text)
      return refuseDamaged(text.takeError());
    return loadPtx(device, handle, text->c_str(), device.ptxName);
  }

  std::string cure = formatv(
      "compile it with `-gencode arch=compute_{0}a,code=compute_{0}a`, and "
      "without `-rdc`",
      device.architecture.sm);
  if (list->empty())
    return device.refuseAsNotModelled(image.describe() +
                                          " holds machine code but no PTX",
                                      cure, CUDA_ERROR_NO_BINARY_FOR_GPU);
  return device.refuseAsNotModelled(
      formatv("{0} holds PTX for {1}, but none that runs on the emulated {2}",
              image.describe(), list->front().target, device.options.arch),
      "choose another GPU with `--arch`, or " + cure,
      CUDA_ERROR_NO_BINARY_FOR_GPU);
}

static CUresult loadImage(Device &device, CUmodule *handle,
                          const Image &image) {
  if (!handle || !image.data)
    return device.refuse("the module or the image is null");
  if (isFatbin(image.data))
    return loadFatbin(device, handle, image);
  constexpr StringRef elfMagic = "\177ELF";
  if (!std::strncmp(image.data, elfMagic.data(), elfMagic.size()))
    return device.refuseAsNotModelled("the emulator runs PTX, not a cubin",
                                      "have the program load PTX instead",
                                      CUDA_ERROR_INVALID_IMAGE);
  bool isFile = image.size != UINT64_MAX;
  return loadPtx(device, handle, image.data,
                 isFile ? image.origin : device.ptxName);
}

static CUresult loadFromMemory(Device &device, CUmodule *handle,
                               const void *data,
                               llvm::ArrayRef<CUjit_option> options,
                               void **values) {
  if (!options.empty() && (!options.data() || !values))
    return device.refuse("the options are null");
  Image image{static_cast<const char *>(data)};
  if (Dl_info holder; dladdr(data, &holder))
    image.origin = holder.dli_fname;
  CUresult result = loadImage(device, handle, image);

  char *log = nullptr;
  size_t logSize = 0;
  for (auto [index, option] : llvm::enumerate(options))
    if (option == CU_JIT_ERROR_LOG_BUFFER)
      log = static_cast<char *>(values[index]);
    else if (option == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      logSize = unsigned(reinterpret_cast<uintptr_t>(values[index]));
  if (log)
    std::snprintf(log, logSize, "%s", result ? device.lastRefusal.c_str() : "");
  return result;
}

static CUresult loadFromFile(Device &device, CUmodule *handle,
                             const char *path) {
  if (!path)
    return device.refuse("the path is null");
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return device.refuse(formatv("cannot read '{0}'", path),
                         CUDA_ERROR_FILE_NOT_FOUND);
  return loadImage(device, handle,
                   {(*file)->getBufferStart(), (*file)->getBufferSize(), path});
}

//===----------------------------------------------------------------------===//
// Modules
//===----------------------------------------------------------------------===//

static CUresult
onModule(CUmodule handle,
         llvm::function_ref<CUresult(Device &, LoadedModule &)> call) {
  return onDevice(0, [&](Device &device) {
    std::shared_ptr<LoadedModule> module = device.modules.find(handle);
    return module ? call(device, *module) : device.refuseHandle("module");
  });
}

static CUresult onVariable(
    CUmodule handle, const char *name,
    llvm::function_ref<CUresult(Device &, LoadedModule &, Region &)> call) {
  return onModule(handle, [&](Device &device, LoadedModule &module) {
    for (Region *variable : module.variables)
      if (name && variable->name == name)
        return call(device, module, *variable);
    return device.refuse("the module has no such variable",
                         CUDA_ERROR_NOT_FOUND);
  });
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
  return inContext(
      [&](Device &device) { return loadFromFile(device, module, path); });
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image,
                            unsigned numOptions, CUjit_option *options,
                            void **values) {
  return inContext([&](Device &device) {
    return loadFromMemory(device, module, image, {options, numOptions}, values);
  });
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode *mode) {
  return give(mode, CU_MODULE_LAZY_LOADING);
}

CUresult cuModuleUnload(CUmodule handle) {
  return onModule(handle, [&](Device &device, LoadedModule &module) {
    device.running.clear();
    release(device, module);
    device.modules.erase(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle,
                             const char *name) {
  return onModule(handle, [&](Device &device, LoadedModule &module) {
    if (!name)
      return device.refuse("the name is null");
    auto it = module.kernels.find(name);
    if (it == module.kernels.end())
      return device.refuse(formatv("the module has no entry '{0}'", name),
                           CUDA_ERROR_NOT_FOUND);
    return give(function, reinterpret_cast<CUfunction>(&it->second));
  });
}

CUresult cuModuleGetFunctionCount(unsigned *count, CUmodule handle) {
  return onModule(handle, [&](Device &, LoadedModule &module) {
    return give(count, module.kernels.size());
  });
}

CUresult cuModuleEnumerateFunctions(CUfunction *functions, unsigned count,
                                    CUmodule handle) {
  return onModule(handle, [&](Device &, LoadedModule &module) {
    if (!functions)
      return CUDA_ERROR_INVALID_VALUE;
    for (auto [function, entry] :
         llvm::zip(llvm::MutableArrayRef(functions, count), module.kernels))
      function = reinterpret_cast<CUfunction>(&entry.second);
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module,
                           const char *name) {
  return onVariable(module, name,
                    [&](Device &, LoadedModule &, Region &variable) {
                      give(address, variable.base);
                      give(size, variable.size);
                      return CUDA_SUCCESS;
                    });
}

//===----------------------------------------------------------------------===//
// Libraries, which are modules that need no current context
//===----------------------------------------------------------------------===//

static CUmodule asModule(CUlibrary library) {
  return reinterpret_cast<CUmodule>(library);
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image,
                           CUjit_option *options, void **values,
                           unsigned numOptions, CUlibraryOption *, void **,
                           unsigned) {
  return onDevice(0, [&](Device &device) {
    return loadFromMemory(device, reinterpret_cast<CUmodule *>(library), image,
                          {options, numOptions}, values);
  });
}

CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path,
                               CUjit_option *, void **, unsigned,
                               CUlibraryOption *, void **, unsigned) {
  return onDevice(0, [&](Device &device) {
    return loadFromFile(device, reinterpret_cast<CUmodule *>(library), path);
  });
}

CUresult cuLibraryUnload(CUlibrary library) {
  return cuModuleUnload(asModule(library));
}

CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library) {
  return give(module, asModule(library));
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library,
                            const char *name) {
  return cuModuleGetFunction(reinterpret_cast<CUfunction *>(kernel),
                             asModule(library), name);
}

CUresult cuLibraryGetKernelCount(unsigned *count, CUlibrary library) {
  return cuModuleGetFunctionCount(count, asModule(library));
}

CUresult cuLibraryEnumerateKernels(CUkernel *kernels, unsigned count,
                                   CUlibrary library) {
  return cuModuleEnumerateFunctions(reinterpret_cast<CUfunction *>(kernels),
                                    count, asModule(library));
}

CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *size,
                            CUlibrary library, const char *name) {
  return cuModuleGetGlobal(address, size, asModule(library), name);
}

/// Gives the variable a second address, which the host can use too.
CUresult cuLibraryGetManaged(CUdeviceptr *address, size_t *size,
                             CUlibrary library, const char *name) {
  auto share = [&](Device &device, LoadedModule &module, Region &variable) {
    auto host = reinterpret_cast<uintptr_t>(variable.data);
    if (!device.memory.find(host, 1).region) {
      Region *view = device.memory.mapInPlace(variable.data, variable.size);
      if (!view)
        return CUDA_ERROR_OUT_OF_MEMORY;
      module.variables.push_back(view);
    }
    give(address, host);
    give(size, variable.size);
    return CUDA_SUCCESS;
  };
  return onVariable(asModule(library), name, share);
}
