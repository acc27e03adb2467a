//===- CApi.cpp - Runs bundles from C -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet-c/Runtime.h"
#include "truchet/Bundle/Format.h"
#include "truchet/Bundle/Queries.h"
#include "truchet/Runtime/Failure.h"
#include "truchet/Runtime/Kernel.h"

#include "llvm/Support/CBindingWrapping.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::runtime;
using Kind = Failure::Kind;

DEFINE_SIMPLE_CONVERSION_FUNCTIONS(Device, TruchetDevice *)
DEFINE_SIMPLE_CONVERSION_FUNCTIONS(Kernel, TruchetKernel *)

static_assert(static_cast<DataType>(TRUCHET_F16) == DataType::F16 &&
              static_cast<DataType>(TRUCHET_E8M0) == DataType::E8M0);

static thread_local std::string lastError;

static TruchetStatus getStatus(Kind kind) {
  switch (kind) {
  case Kind::Type:
  case Kind::Value:
    return TRUCHET_ERROR_ARGUMENT;
  case Kind::Architecture:
    return TRUCHET_ERROR_ARCHITECTURE;
  case Kind::Driver:
    return TRUCHET_ERROR_DRIVER;
  case Kind::Finding:
    return TRUCHET_ERROR_FINDING;
  case Kind::MalformedPtx:
    return TRUCHET_ERROR_BUNDLE;
  case Kind::NotModelled:
    return TRUCHET_ERROR_NOT_MODELLED;
  }
  llvm_unreachable("unknown failure");
}

/// The only errors that are not Failures are those of reading a bundle.
static TruchetStatus report(Error error) {
  TruchetStatus status = TRUCHET_SUCCESS;
  handleAllErrors(
      std::move(error),
      [&](const Failure &failure) {
        status = getStatus(failure.getKind());
        lastError = failure.message();
      },
      [&](const ErrorInfoBase &other) {
        status = TRUCHET_ERROR_BUNDLE;
        lastError = other.message();
      });
  return status;
}

static TruchetStatus refuseNull(StringRef function) {
  return report(fail(Kind::Value, function + " was given a null pointer"));
}

template <typename T, typename Handle>
static TruchetStatus hand(Expected<std::unique_ptr<T>> object,
                          Handle **result) {
  *result = object ? wrap(object->release()) : nullptr;
  return report(object.takeError());
}

static CUdeviceptr getAddress(const void *data) {
  return reinterpret_cast<uintptr_t>(data);
}

const char *truchetGetLastError() { return lastError.c_str(); }

TruchetStatus truchetOpenGpu(int ordinal, TruchetDevice **device) {
  return device ? hand(Device::openGpu(ordinal), device) : refuseNull(__func__);
}

TruchetStatus truchetOpenEmulator(const char *arch, unsigned sms, int check,
                                  TruchetDevice **device) {
  if (!arch || !device)
    return refuseNull(__func__);
  return hand(
      Device::createEmulated({.arch = arch, .sms = sms, .check = check != 0}),
      device);
}

void truchetCloseDevice(TruchetDevice *device) { delete unwrap(device); }

/// Makes driver calls with the device's context current.
static TruchetStatus
callDriver(TruchetDevice *handle, StringRef function,
           function_ref<CUresult(const cuda::Driver &)> call) {
  if (!handle)
    return refuseNull(function);
  Device &device = *unwrap(handle);
  Device::Scope scope(device);
  return report(device.check(call(device.getDriver()), function));
}

TruchetStatus truchetAllocate(TruchetDevice *device, size_t bytes,
                              void **data) {
  if (!data)
    return refuseNull(__func__);
  CUdeviceptr address = 0;
  TruchetStatus status = callDriver(device, __func__, [&](auto &driver) {
    return bytes ? driver.cuMemAlloc(&address, bytes) : CUDA_SUCCESS;
  });
  *data = reinterpret_cast<void *>(address);
  return status;
}

TruchetStatus truchetFree(TruchetDevice *device, void *data) {
  return callDriver(device, __func__, [&](auto &driver) {
    return data ? driver.cuMemFree(getAddress(data)) : CUDA_SUCCESS;
  });
}

/// A copy is ordered only with the default stream, and one from pageable memory
/// may return early, so the device is drained on both sides of it.
static TruchetStatus copy(TruchetDevice *device, StringRef function,
                          const void *host, size_t bytes,
                          function_ref<CUresult(const cuda::Driver &)> call) {
  if (bytes && !host)
    return refuseNull(function);
  return callDriver(device, function, [&](auto &driver) {
    CUresult result = driver.cuCtxSynchronize();
    if (result == CUDA_SUCCESS && bytes)
      result = call(driver);
    return result == CUDA_SUCCESS ? driver.cuCtxSynchronize() : result;
  });
}

TruchetStatus truchetCopyToDevice(TruchetDevice *device, void *destination,
                                  const void *source, size_t bytes) {
  return copy(device, __func__, source, bytes, [&](auto &driver) {
    return driver.cuMemcpyHtoD(getAddress(destination), source, bytes);
  });
}

TruchetStatus truchetCopyToHost(TruchetDevice *device, void *destination,
                                const void *source, size_t bytes) {
  return copy(device, __func__, destination, bytes, [&](auto &driver) {
    return driver.cuMemcpyDtoH(destination, getAddress(source), bytes);
  });
}

TruchetStatus truchetLoadKernelData(TruchetDevice *device, const void *bytes,
                                    size_t size, TruchetKernel **kernel) {
  if (!device || !bytes || !kernel)
    return refuseNull(__func__);
  *kernel = nullptr;
  Expected<bundle::Bundle> bundle =
      bundle::deserialize({static_cast<const char *>(bytes), size});
  if (!bundle)
    return report(bundle.takeError());
  return hand(Kernel::load(std::make_shared<bundle::Bundle>(std::move(*bundle)),
                           *unwrap(device)),
              kernel);
}

TruchetStatus truchetLoadKernel(TruchetDevice *device, const char *path,
                                TruchetKernel **kernel) {
  if (!device || !path || !kernel)
    return refuseNull(__func__);
  *kernel = nullptr;
  auto file = MemoryBuffer::getFile(path);
  if (!file)
    return report(createFileError(path, file.getError()));
  return truchetLoadKernelData(device, (*file)->getBufferStart(),
                               (*file)->getBufferSize(), kernel);
}

void truchetUnloadKernel(TruchetKernel *kernel) { delete unwrap(kernel); }

static ArrayRef<bundle::Parameter> getParameters(const TruchetKernel *kernel) {
  if (!kernel)
    return {};
  return reinterpret_cast<const Kernel *>(kernel)->getBundle().parameters;
}

size_t truchetGetParameterCount(const TruchetKernel *kernel) {
  return getParameters(kernel).size();
}

TruchetStatus truchetGetParameter(const TruchetKernel *kernel, size_t index,
                                  TruchetParameter *parameter) {
  if (!kernel || !parameter)
    return refuseNull(__func__);
  if (index >= truchetGetParameterCount(kernel))
    return report(fail(Kind::Value, "there is no parameter " + Twine(index)));
  const bundle::Parameter &source = getParameters(kernel)[index];
  *parameter = {source.name.c_str(), static_cast<TruchetType>(source.type),
                source.isTensor ? int(source.shape.size()) : TRUCHET_SCALAR,
                source.written};
  return TRUCHET_SUCCESS;
}

static Expected<Argument> convert(const TruchetArgument &given,
                                  StringRef name) {
  auto refuse = [&](const Twine &reason) {
    return fail(Kind::Value, "argument '" + name + "' " + reason);
  };
  auto type = bit_cast<unsigned>(given.type);
  if (type >= getDataTypes().size())
    return refuse("has the unknown type " + Twine(type));
  Argument argument{.type = static_cast<DataType>(type)};
  if (given.rank == TRUCHET_SCALAR) {
    if (!given.data)
      return refuse("is a scalar, so its data must point to the value");
    int64_t bits = getBits(argument.type);
    std::memcpy(&argument.bits, given.data, getBytes(1, bits));
    if (isInteger(argument.type) && !isUnsigned(argument.type))
      argument.bits = SignExtend64(argument.bits, bits);
    return argument;
  }

  constexpr int maxRank = 64;
  if (given.rank < 0 || given.rank > maxRank || (given.rank && !given.shape))
    return refuse("has rank " + Twine(given.rank) + ", and no such shape");
  argument.isTensor = true;
  argument.bits = getAddress(given.data);
  argument.shape.assign(given.shape, given.shape + given.rank);
  argument.strides.resize(given.rank);
  uint64_t dense = 1;
  for (int mode = given.rank; mode--; dense *= given.shape[mode])
    argument.strides[mode] = given.strides ? given.strides[mode] : dense;
  return argument;
}

/// A bare pointer does not say where it is, so the driver is asked. The
/// emulator need not be: it reports any access outside its memory.
static Error checkReachable(Device &device, const Argument &argument,
                            StringRef name) {
  CUdeviceptr address = 0;
  if (device.getEmulator() || !argument.isTensor || argument.isEmpty() ||
      device.getDriver().cuPointerGetAttribute(
          &address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, argument.bits) !=
          CUDA_ERROR_INVALID_VALUE)
    return Error::success();
  return fail(Kind::Value, "argument '" + name + "' is not in memory that " +
                               device.getName() + " can reach");
}

TruchetStatus truchetLaunch(const TruchetKernel *handle,
                            const TruchetArgument *given, size_t count,
                            void *stream, const TruchetAllocator *allocator) {
  if (!handle || (count && !given) || (allocator && !allocator->allocate))
    return refuseNull(__func__);
  const Kernel &kernel = *reinterpret_cast<const Kernel *>(handle);
  ArrayRef<bundle::Parameter> parameters = getParameters(handle);
  if (count != parameters.size())
    return report(fail(Kind::Type, "'" + kernel.getBundle().name + "' takes " +
                                       Twine(parameters.size()) +
                                       " arguments, but got " + Twine(count)));
  SmallVector<Argument, 12> arguments(count);
  Device &device = kernel.getDevice();
  Device::Scope scope(device);
  for (auto [index, parameter, argument] : enumerate(parameters, arguments)) {
    if (Error error = convert(given[index], parameter.name).moveInto(argument))
      return report(std::move(error));
    if (Error error = checkReachable(device, argument, parameter.name))
      return report(std::move(error));
  }

  auto allocate = [&](size_t bytes) -> Expected<CUdeviceptr> {
    if (void *data = allocator->allocate(allocator->context, bytes))
      return getAddress(data);
    return fail(Kind::Driver, "the allocator gave no workspace of " +
                                  Twine(bytes) + " bytes");
  };
  Error error = kernel.launch(arguments, static_cast<CUstream>(stream),
                              allocator ? Allocator(allocate) : nullptr);
  if (device.getEmulator()) {
    emulator::Results warnings = device.takeResults();
    if (!error)
      warnings.print(errs());
  }
  return report(std::move(error));
}
