//===- Graphs.cpp - Calls that capture and run graphs ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"

using namespace truchet::emulator;

//===----------------------------------------------------------------------===//
// Capture
//===----------------------------------------------------------------------===//

/// The mode is only kept: allocating is allowed during every capture.
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  thread_local CUstreamCaptureMode current = CU_STREAM_CAPTURE_MODE_GLOBAL;
  if (!mode)
    return CUDA_ERROR_INVALID_VALUE;
  std::swap(current, *mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode) {
  return onDevice(0, [&](Device &device) {
    Stream *stream = device.findStream(handle);
    if (!stream)
      return device.refuseHandle("stream");
    // A null handle may mean either default stream.
    if (stream == &device.defaultStream)
      return device.refuseAsNotModelled(
          "the capture of a default stream is not modelled",
          "capture a stream that the program has created",
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (!stream->point.capture.expired())
      return device.refuse("the stream is already being captured",
                           CUDA_ERROR_ILLEGAL_STATE);
    device.captures.push_back(
        std::make_shared<Capture>(Capture{++device.lastId, handle}));
    stream->point = {device.captures.back()};
    device.running.erase(stream->id);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
  give(graph, nullptr);
  return onDevice(0, [&](Device &device) {
    Stream *stream = device.findStream(handle);
    if (!stream)
      return device.refuseHandle("stream");
    std::shared_ptr<Capture> capture = stream->point.capture.lock();
    if (!capture)
      return device.refuse("the stream is not being captured",
                           CUDA_ERROR_ILLEGAL_STATE);
    if (capture->origin != handle)
      return device.invalidate(*capture, "the capture began on another stream",
                               CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    llvm::erase(device.captures, capture);
    if (capture->isInvalid)
      return device.refuse("an earlier call spoiled the capture",
                           CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (!llvm::includes(stream->point.dependencies, capture->leaves))
      return device.refuse("the stream has not waited for all captured work",
                           CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    if (graph)
      *graph = device.graphs.add(capture->graph);
    return CUDA_SUCCESS;
  });
}

/// Nodes have no handles, so there are no dependencies to list.
CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus *status,
                                cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **dependencies,
                                const CUgraphEdgeData **edges,
                                size_t *numDependencies) {
  return onDevice(0, [&](Device &device) {
    Stream *stream = device.findStream(handle);
    if (!stream)
      return device.refuseHandle("stream");
    std::shared_ptr<Capture> capture = stream->point.capture.lock();
    if (!capture)
      return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
    give(id, capture->id);
    give(graph, reinterpret_cast<CUgraph>(capture->graph.get()));
    give(dependencies, nullptr);
    give(edges, nullptr);
    give(numDependencies, 0);
    return give(status, capture->isInvalid
                            ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                            : CU_STREAM_CAPTURE_STATUS_ACTIVE);
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return cuStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr,
                                nullptr, nullptr);
}

//===----------------------------------------------------------------------===//
// Graphs
//===----------------------------------------------------------------------===//

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count) {
  return onDevice(0, [&](Device &device) {
    std::shared_ptr<Graph> graph = device.graphs.find(handle);
    if (!graph)
      return device.refuseHandle("graph");
    if (nodes)
      return device.refuseAsNotModelled(
          "listing the nodes of a graph is not modelled",
          "run the graph as it was captured");
    return give(count, graph->nodes.size());
  });
}

template <typename Handle>
static CUresult destroy(HandleTable<Handle, Graph> Device::*table,
                        Handle handle) {
  // Dropped once the lock is free.
  UserObjects released;
  return onDevice(0, [&](Device &device) {
    std::shared_ptr<Graph> graph = (device.*table).find(handle);
    if (!graph)
      return device.refuseHandle("graph");
    released = graph->userObjects;
    (device.*table).erase(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return destroy(&Device::graphs, graph);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph handle,
                                     unsigned long long) {
  return onDevice(0, [&](Device &device) {
    std::shared_ptr<Graph> graph = device.graphs.find(handle);
    if (!graph || !executable)
      return device.refuseHandle("graph");
    return give(executable,
                device.executableGraphs.add(std::make_shared<Graph>(*graph)));
  });
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *executable, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *settings) {
  if (!settings)
    return CUDA_ERROR_INVALID_VALUE;
  CUresult result =
      cuGraphInstantiateWithFlags(executable, graph, settings->flags);
  settings->hErrNode_out = nullptr;
  settings->result_out =
      result ? CUDA_GRAPH_INSTANTIATE_ERROR : CUDA_GRAPH_INSTANTIATE_SUCCESS;
  return result;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return destroy(&Device::executableGraphs, executable);
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream) {
  return onDevice(0, [&](Device &device) {
    return device.executableGraphs.find(executable)
               ? CUDA_SUCCESS
               : device.refuseHandle("graph");
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return onDevice(0, [&](Device &device) {
    std::shared_ptr<Graph> graph = device.executableGraphs.find(executable);
    if (!graph)
      return device.refuseHandle("graph");
    return device.enqueue(stream, [graph] {
      for (const Work &node : graph->nodes)
        if (CUresult result = node())
          return result;
      return CUDA_SUCCESS;
    });
  });
}
