// Stands in for libcudart, as far as launching one CUTLASS kernel takes. Each
// call becomes driver calls, which go to the function given to `attach`.

#include <cstdint>
#include <cstring>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <string_view>

using CallDriver = int(const char *name, const uint64_t *words, int count);

static CallDriver *callDriver;
static const char *ptx, *entry;
static CUfunction function;

template <typename Result = cudaError_t, typename... Arguments>
static Result call(const char *name, Arguments... arguments) {
  const uint64_t words[] = {(uint64_t)arguments...};
  return Result(callDriver(name, words, sizeof...(arguments)));
}

template <typename... Arguments>
static CUresult encodeTiled(Arguments... arguments) {
  return call<CUresult>("cuTensorMapEncodeTiled", arguments...);
}

extern "C" {

int attach(CallDriver *driver) {
  callDriver = driver;
  CUmodule module = nullptr;
  return call("cuModuleLoadDataEx", &module, ptx, 0, 0, 0) ||
         call("cuModuleGetFunction", &function, module, entry);
}

/// The wrapper's second word points to the image, whose second is its size.
void **__cudaRegisterFatBinary(void **wrapper) {
  auto *image = static_cast<const uint64_t *>(wrapper[1]);
  std::string_view bytes(reinterpret_cast<const char *>(image), image[1]);
  ptx = &bytes.at(bytes.find(".version"));
  return wrapper;
}
void __cudaRegisterFunction(void **, const char *, char *, const char *name) {
  entry = name;
}
void __cudaRegisterVar() {}
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}

// A kernel with clusters is never launched by <<<...>>>.
cudaError_t __cudaPopCallConfiguration() { return cudaErrorNotSupported; }
cudaError_t __cudaGetKernel() { return cudaErrorNotSupported; }
cudaError_t __cudaLaunchKernel() { return cudaErrorNotSupported; }

/// Every call returns its own error.
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDevice(int *device) {
  return call("cuDeviceGet", device, 0);
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute,
                                   int device) {
  return call("cuDeviceGetAttribute", value, attribute, device);
}

cudaError_t cudaFuncSetAttribute(const void *, cudaFuncAttribute attribute,
                                 int value) {
  return call("cuFuncSetAttribute", function, attribute, value);
}

cudaError_t
cudaGetDriverEntryPointByVersion(const char *name, void **address, unsigned,
                                 unsigned long long,
                                 cudaDriverEntryPointQueryResult *status) {
  if (std::strcmp(name, "cuTensorMapEncodeTiled"))
    return cudaErrorNotSupported;
  decltype(&cuTensorMapEncodeTiled) encode = encodeTiled;
  *address = reinterpret_cast<void *>(encode);
  *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

/// The two APIs lay out and number their launch attributes alike.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *given, const void *,
                                void **parameters) {
  dim3 grid = given->gridDim, block = given->blockDim;
  CUlaunchConfig config{grid.x, grid.y, grid.z, block.x, block.y, block.z};
  config.sharedMemBytes = given->dynamicSmemBytes;
  config.attrs = reinterpret_cast<CUlaunchAttribute *>(given->attrs);
  config.numAttrs = given->numAttrs;
  return call("cuLaunchKernelEx", &config, function, parameters, 0);
}

} // extern "C"
