//===- Streams.h - Order among streams, and their capture -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_RUNTIME_STREAMS_H
#define TRUCHET_RUNTIME_STREAMS_H

#include "truchet/Runtime/Device.h"

namespace truchet::runtime {

/// Lets this thread make the calls that a capture otherwise forbids because the
/// graph would not repeat them. A module needs loading only once.
class RelaxedCapture {
public:
  explicit RelaxedCapture(const cuda::Driver &driver) : driver(driver) {
    driver.cuThreadExchangeStreamCaptureMode(&mode);
  }
  RelaxedCapture(const RelaxedCapture &) = delete;
  ~RelaxedCapture() { driver.cuThreadExchangeStreamCaptureMode(&mode); }

private:
  const cuda::Driver &driver;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Whether work put on `stream` goes into a graph.
bool isCapturing(const cuda::Driver &driver, CUstream stream);

/// A tensor whose library does not work on the launch's stream.
struct ForeignTensor {
  llvm::StringRef name;
  /// Absent if the library keeps its stream to itself. It must then have made
  /// the launch's stream wait for the tensor.
  std::optional<CUstream> stream;
};

/// Has `launch` put its work on `stream`, after what the tensors' libraries
/// have queued and before what they queue next. For a library whose stream is
/// unknown, that means waiting for the work. It needs a Device::Scope.
llvm::Error launchInOrder(Device &device, CUstream stream,
                          llvm::ArrayRef<ForeignTensor> tensors,
                          llvm::function_ref<llvm::Error()> launch);

} // namespace truchet::runtime

#endif // TRUCHET_RUNTIME_STREAMS_H
