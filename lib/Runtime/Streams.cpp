//===- Streams.cpp - Order among streams, and their capture ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Runtime/Streams.h"
#include "truchet/Runtime/Failure.h"

#include "llvm/ADT/SetVector.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::runtime;

bool runtime::isCapturing(const cuda::Driver &driver, CUstream stream) {
  // The default stream cannot be captured. If the query fails, so does the next
  // use of the stream, which reports it.
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return stream &&
         driver.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/// Makes what comes next on `later` wait for what is now on `earlier`.
static Error order(Device &device, CUstream earlier, CUstream later) {
  const cuda::Driver &driver = device.getDriver();
  CUevent event = nullptr;
  if (Error error =
          device.check(driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING),
                       "creating an event"))
    return error;
  CUresult result = driver.cuEventRecord(event, earlier);
  if (result == CUDA_SUCCESS)
    result = driver.cuStreamWaitEvent(later, event, CU_EVENT_WAIT_DEFAULT);
  // The driver keeps it until it has happened.
  driver.cuEventDestroy(event);
  return device.check(result, "ordering the streams of two libraries");
}

Error runtime::launchInOrder(Device &device, CUstream stream,
                             ArrayRef<ForeignTensor> tensors,
                             function_ref<Error()> launch) {
  const cuda::Driver &driver = device.getDriver();
  // A captured launch runs nothing now, and may not depend on work outside its
  // graph. Whoever replays the graph orders it.
  bool isCaptured = isCapturing(driver, stream);
  bool mustWait = false;
  SmallSetVector<CUstream, 2> others;
  for (const ForeignTensor &tensor : tensors) {
    if (!tensor.stream) {
      mustWait = !isCaptured;
      continue;
    }
    bool isOtherCaptured = isCapturing(driver, *tensor.stream);
    if (isOtherCaptured && !isCaptured)
      return fail(Failure::Kind::Value,
                  "argument '" + tensor.name +
                      "' is of a library whose stream is being captured, but "
                      "the call would run outside the graph, on its first "
                      "tensor's stream; convert that tensor with from_dlpack");
    if (isOtherCaptured == isCaptured)
      others.insert(*tensor.stream);
  }

  for (CUstream other : others)
    if (Error error = order(device, other, stream))
      return error;
  if (Error error = launch())
    return error;
  // An input counts too: its library may overwrite it, or reuse its memory.
  for (CUstream other : others)
    if (Error error = order(device, stream, other))
      return error;
  if (!mustWait)
    return Error::success();
  return device.check(driver.cuStreamSynchronize(stream),
                      "waiting for the launch");
}
