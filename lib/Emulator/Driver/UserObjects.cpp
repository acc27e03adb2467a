//===- UserObjects.cpp - A program's objects that graphs keep -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"

using namespace truchet::emulator;

/// Takes some references from their holder. Null if it has too few.
static std::shared_ptr<void> take(UserObjects &holder, CUuserObject handle,
                                  unsigned count) {
  auto it = holder.find(handle);
  if (it == holder.end() || !count || it->second.count < count)
    return nullptr;
  std::shared_ptr<void> object = it->second.object;
  it->second.count -= count;
  if (!it->second.count)
    holder.erase(it);
  return object;
}

static CUresult add(UserObjects &holder, std::shared_ptr<void> object,
                    unsigned count) {
  if (!object || !count)
    return CUDA_ERROR_INVALID_VALUE;
  UserReferences &references = holder[static_cast<CUuserObject>(object.get())];
  references = {std::move(object), references.count + count};
  return CUDA_SUCCESS;
}

static std::shared_ptr<void> find(const UserObjects &holder,
                                  CUuserObject handle) {
  auto it = holder.find(handle);
  return it == holder.end() ? nullptr : it->second.object;
}

/// The graph may still be being captured.
static CUresult onGraph(CUgraph handle,
                        llvm::function_ref<CUresult(Device &, Graph &)> call) {
  return onDevice(0, [&](Device &device) {
    std::shared_ptr<Graph> graph = device.graphs.find(handle);
    for (const std::shared_ptr<Capture> &capture : device.captures)
      if (reinterpret_cast<CUgraph>(capture->graph.get()) == handle)
        graph = capture->graph;
    return graph ? call(device, *graph) : device.refuseHandle("graph");
  });
}

CUresult cuUserObjectCreate(CUuserObject *handle, void *data, CUhostFn destroy,
                            unsigned count, unsigned flags) {
  if (!handle || !destroy || !count ||
      flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
    return CUDA_ERROR_INVALID_VALUE;
  return onDevice(0, [&](Device &device) {
    // A box gives each object an address of its own.
    std::shared_ptr<void> object(new void *(data), [destroy](void **box) {
      destroy(*box);
      delete box;
    });
    *handle = static_cast<CUuserObject>(object.get());
    return add(device.userObjects, std::move(object), count);
  });
}

CUresult cuUserObjectRetain(CUuserObject handle, unsigned count) {
  return onDevice(0, [&](Device &device) {
    return add(device.userObjects, find(device.userObjects, handle), count);
  });
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned count) {
  // Dropped once the lock is free.
  std::shared_ptr<void> released;
  return onDevice(0, [&](Device &device) {
    released = take(device.userObjects, handle, count);
    return released ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuGraphRetainUserObject(CUgraph owner, CUuserObject handle,
                                 unsigned count, unsigned flags) {
  return onGraph(owner, [&](Device &device, Graph &graph) {
    return add(graph.userObjects,
               flags & CU_GRAPH_USER_OBJECT_MOVE
                   ? take(device.userObjects, handle, count)
                   : find(device.userObjects, handle),
               count);
  });
}

CUresult cuGraphReleaseUserObject(CUgraph owner, CUuserObject handle,
                                  unsigned count) {
  std::shared_ptr<void> released;
  return onGraph(owner, [&](Device &, Graph &graph) {
    released = take(graph.userObjects, handle, count);
    return released ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}
