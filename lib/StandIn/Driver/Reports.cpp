//===- Reports.cpp - Calls that add or take findings ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Session.h"
#include "truchet/Cuda/Extensions.h"

#include "llvm/Support/Path.h"

#include <dlfcn.h>

using namespace llvm;
using namespace truchet;
using namespace truchet::stand_in;

static CUresult reportNotModelled(const Twine &message, const Twine &cure) {
  cuTruchetReport("not-modelled", message.str().c_str(), cure.str().c_str(), "",
                  0);
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuTruchetReport(const char *kind, const char *message,
                         const char *cure, const char *file, unsigned line) {
  Session *session = Session::get();
  if (!session)
    return CUDA_ERROR_NO_DEVICE;
  std::optional<emulator::FindingKind> known = parseKind(kind);
  if (!known || !message || !cure || !file)
    return CUDA_ERROR_INVALID_VALUE;
  session->getEmulator().report(
      {.kind = *known, .primary = {{file, line}, message}, .cure = cure});
  return CUDA_SUCCESS;
}

CUresult cuTruchetReportMissingCall(const char *name) {
  return reportNotModelled("the emulated GPU lacks the call " + Twine(name),
                           "leave it out of the run that is checked");
}

CUresult cuTruchetNoteLaunch(const char *message, const char *file,
                             unsigned line) {
  if (!message || !file)
    return CUDA_ERROR_INVALID_VALUE;
  Session::noteLaunch({{file, line}, message});
  return CUDA_SUCCESS;
}

const char *cuTruchetTakeFindings() {
  thread_local std::string text;
  text.clear();
  Session *session = Session::get();
  raw_string_ostream(text) << json::Value(session ? session->takeFindings()
                                                  : json::Array());
  return text.c_str();
}

/// NVIDIA's runtime, and each library that holds a copy of it, asks for the
/// driver's private tables as it starts. They are not documented.
CUresult cuGetExportTable(const void **table, const CUuuid *) {
  static constexpr StringLiteral compilers[] = {"libnvrtc", "libnvJitLink",
                                                "libnvvm"};
  static constexpr StringLiteral closedLibraries[] = {
      "cuBLAS", "cuDNN",    "cuFFT",    "cuFile", "CUPTI",
      "cuRAND", "cuSOLVER", "cuSPARSE", "NCCL"};
  constexpr StringLiteral needsDriver = " runs only on NVIDIA's own driver";
  if (table)
    *table = nullptr;
  Dl_info caller = {};
  dladdr(__builtin_return_address(0), &caller);
  StringRef path = caller.dli_fname;
  StringRef name = sys::path::filename(path);
  // These ask too, but do without.
  for (StringRef compiler : compilers)
    if (name.starts_with(compiler))
      return CUDA_ERROR_NOT_SUPPORTED;
  for (StringRef library : closedLibraries)
    if (name.starts_with("lib" + library.lower()))
      return reportNotModelled(library + needsDriver,
                               "do without it in the run that is checked, or "
                               "do its part on the CPU");
  if (path.contains("/cupy/") || path.contains("/cupy_backends/"))
    return reportNotModelled("CuPy" + needsDriver,
                             "launch the kernel through cuda.core, on arrays "
                             "from there or from PyTorch");
  if (name.starts_with("libcudart"))
    return reportNotModelled(
        "'" + path + "'" + needsDriver,
        "build the program with CUDA 13, and let it find libcudart.so.13 by "
        "that name alone");
  return reportNotModelled("'" + path + "' holds a static CUDA runtime, which" +
                               needsDriver,
                           "link it with `nvcc -cudart shared`");
}

// From cudaProfiler.h. No profiler is listening.
extern "C" CUresult cuProfilerStart() { return CUDA_SUCCESS; }
extern "C" CUresult cuProfilerStop() { return CUDA_SUCCESS; }

// Newer PyTorch listens to the driver's log of errors, where nothing is
// written.
CUresult cuLogsRegisterCallback(CUlogsCallback callback, void *,
                                CUlogsCallbackHandle *handle) {
  if (!callback)
    return CUDA_ERROR_INVALID_VALUE;
  if (handle)
    *handle = reinterpret_cast<CUlogsCallbackHandle>(callback);
  return CUDA_SUCCESS;
}

CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle handle) {
  return handle ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
