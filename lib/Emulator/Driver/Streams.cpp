//===- Streams.cpp - Calls about streams and events -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"

using namespace truchet::emulator;

/// A lower number is a higher priority.
static constexpr int leastPriority = 0, greatestPriority = -5;

static CUresult
onStream(CUstream handle,
         llvm::function_ref<CUresult(Device &, Stream &)> call) {
  return onDevice(0, [&](Device &device) {
    Stream *stream = device.findStream(handle);
    return stream ? call(device, *stream) : device.refuseHandle("stream");
  });
}

static CUresult onEvent(CUevent handle,
                        llvm::function_ref<CUresult(Device &, Event &)> call) {
  return onDevice(0, [&](Device &device) {
    std::shared_ptr<Event> event = device.events.find(handle);
    return event ? call(device, *event) : device.refuseHandle("event");
  });
}

//===----------------------------------------------------------------------===//
// Streams
//===----------------------------------------------------------------------===//

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  give(least, leastPriority);
  give(greatest, greatestPriority);
  return inContext(succeed);
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags,
                                    int priority) {
  return inContext([&](Device &device) {
    if (!stream || flags > CU_STREAM_NON_BLOCKING)
      return device.refuse("unknown flags for a stream");
    return give(stream,
                device.streams.add(std::make_shared<Stream>(Stream{
                    ++device.lastId, flags,
                    std::clamp(priority, greatestPriority, leastPriority)})));
  });
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, leastPriority);
}

CUresult cuStreamDestroy(CUstream stream) {
  return onDevice(0, [&](Device &device) {
    llvm::erase_if(device.captures, [&](const auto &capture) {
      return capture->origin == stream;
    });
    if (std::shared_ptr<Stream> destroyed = device.streams.find(stream))
      device.running.erase(destroyed->id);
    return device.streams.erase(stream) ? CUDA_SUCCESS
                                        : device.refuseHandle("stream");
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return onStream(handle, [](Device &device, Stream &stream) {
    if (std::shared_ptr<Capture> capture = stream.point.capture.lock())
      return device.invalidate(*capture,
                               "cannot wait for a stream that is captured");
    if (&stream == &device.defaultStream)
      device.running.clear();
    device.running.erase(stream.id);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamQuery(CUstream stream) { return cuStreamSynchronize(stream); }

CUresult cuStreamGetFlags(CUstream handle, unsigned *flags) {
  return onStream(handle, [&](Device &, Stream &stream) {
    return give(flags, stream.flags);
  });
}

CUresult cuStreamGetPriority(CUstream handle, int *priority) {
  return onStream(handle, [&](Device &, Stream &stream) {
    return give(priority, stream.priority);
  });
}

CUresult cuStreamGetId(CUstream handle, unsigned long long *id) {
  return onStream(
      handle, [&](Device &, Stream &stream) { return give(id, stream.id); });
}

CUresult cuStreamGetDevice(CUstream handle, CUdevice *ordinal) {
  return onStream(handle, [&](Device &, Stream &) { return give(ordinal, 0); });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
  return onStream(handle, [&](Device &, Stream &) {
    return Device::getContextStack().empty()
               ? cuDevicePrimaryCtxRetain(context, 0)
               : cuCtxGetCurrent(context);
  });
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context,
                           CUgreenCtx *greenContext) {
  give(greenContext, nullptr);
  return cuStreamGetCtx(stream, context);
}

CUresult cuStreamAttachMemAsync(CUstream handle, CUdeviceptr, size_t,
                                unsigned) {
  return onStream(handle, [](Device &, Stream &) { return CUDA_SUCCESS; });
}

//===----------------------------------------------------------------------===//
// Functions of the host
//===----------------------------------------------------------------------===//

static CUresult enqueueOnHost(CUstream stream, std::function<void()> function) {
  return onDevice(0, [&](Device &device) {
    return device.enqueue(stream, [function, &device] {
      // It may wait for a lock, such as Python's, whose holder is calling us.
      device.mutex.unlock();
      function();
      device.mutex.lock();
      return CUDA_SUCCESS;
    });
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  if (!function)
    return CUDA_ERROR_INVALID_VALUE;
  return enqueueOnHost(stream, [=] { function(data); });
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback,
                             void *data, unsigned flags) {
  if (!callback || flags)
    return CUDA_ERROR_INVALID_VALUE;
  return enqueueOnHost(stream, [=] { callback(stream, CUDA_SUCCESS, data); });
}

//===----------------------------------------------------------------------===//
// Events
//===----------------------------------------------------------------------===//

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return inContext([&](Device &device) {
    if (!event)
      return CUDA_ERROR_INVALID_VALUE;
    return give(event,
                device.events.add(std::make_shared<Event>(Event{flags})));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return onDevice(0, [&](Device &device) {
    return device.events.erase(event) ? CUDA_SUCCESS
                                      : device.refuseHandle("event");
  });
}

CUresult cuEventRecordWithFlags(CUevent handle, CUstream onto, unsigned flags) {
  return onStream(onto, [&](Device &device, Stream &stream) {
    std::shared_ptr<Event> event = device.events.find(handle);
    if (!event)
      return device.refuseHandle("event");
    // In a capture, an event only carries dependencies, unless it is external.
    if (!stream.point.capture.expired() && flags != CU_EVENT_RECORD_EXTERNAL)
      return give(&event->point, stream.point);
    event->point = {};
    return device.enqueue(onto, [event, &device] {
      return give(&event->microseconds, ++device.microseconds);
    });
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT);
}

/// Waiting for an event of a capture brings the stream into that capture.
CUresult cuStreamWaitEvent(CUstream waiter, CUevent handle, unsigned) {
  return onStream(waiter, [&](Device &device, Stream &stream) {
    std::shared_ptr<Event> event = device.events.find(handle);
    if (!event)
      return device.refuseHandle("event");
    std::shared_ptr<Capture> capture = event->point.capture.lock();
    std::shared_ptr<Capture> own = stream.point.capture.lock();
    if (!capture)
      return CUDA_SUCCESS;
    if (&stream == &device.defaultStream)
      return device.invalidate(*capture,
                               "the default stream cannot join a capture");
    if (!own)
      return give(&stream.point, event->point);
    if (own != capture)
      return device.invalidate(*own, "the event is of another capture",
                               CUDA_ERROR_STREAM_CAPTURE_MERGE);
    stream.point.dependencies.insert(event->point.dependencies.begin(),
                                     event->point.dependencies.end());
    return CUDA_SUCCESS;
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return onEvent(handle, [](Device &device, Event &event) {
    if (std::shared_ptr<Capture> capture = event.point.capture.lock())
      return device.invalidate(*capture,
                               "cannot wait for an event of a capture",
                               CUDA_ERROR_CAPTURED_EVENT);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventQuery(CUevent event) { return cuEventSynchronize(event); }

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  auto read = [](CUevent handle, int64_t &microseconds) {
    return onEvent(handle, [&](Device &device, Event &event) {
      if (!event.microseconds || event.flags & CU_EVENT_DISABLE_TIMING)
        return device.refuse("the event has no time",
                             CUDA_ERROR_INVALID_HANDLE);
      return give(&microseconds, *event.microseconds);
    });
  };
  int64_t first = 0, last = 0;
  if (CUresult result = read(start, first))
    return result;
  if (CUresult result = read(end, last))
    return result;
  return give(milliseconds, (last - first) / 1000.0);
}
