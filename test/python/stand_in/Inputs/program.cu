// A CUDA program with a part for each test. `program PART` is correct, and
// `program PART faulty` is not. A comment marks each line that a test names.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

#define REQUIRE(condition)                                                     \
  if (!(condition)) {                                                          \
    fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                    \
    exit(99);                                                                  \
  }
#define CHECK(call) REQUIRE((call) == cudaSuccess)

constexpr int n = 64;
constexpr size_t bytes = n * sizeof(int);

__global__ void reverse(int *__restrict__ values, bool synchronizes) {
  __shared__ int tile[n];
  tile[threadIdx.x] = values[threadIdx.x]; // race-write
  if (synchronizes)
    __syncthreads();
  values[threadIdx.x] = tile[n - 1 - threadIdx.x]; // race-read
}

template <typename T>
__global__ void add(T *sums, /* may be sums */ const T *terms, T amount,
                    int count) {
  if (threadIdx.x < count)
    sums[threadIdx.x] = terms[threadIdx.x] + amount; // add
}

__global__ void spin(volatile int *counter, int rounds) {
  for (int round = 0; round < rounds; ++round)
    counter[blockIdx.x] = round;
}

__constant__ int factor;
__device__ int product;
__managed__ int shared;

__global__ void multiply() {
  product = factor * shared++;
  printf("device %d\n", product);
}

static int *upload() {
  int host[n], *device;
  for (int index = 0; index < n; ++index)
    host[index] = index;
  CHECK(cudaMalloc(&device, bytes));
  CHECK(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice));
  return device;
}

static int first(const int *device) {
  int value;
  CHECK(cudaMemcpy(&value, device, sizeof value, cudaMemcpyDefault));
  return value;
}

static void race(bool faulty) {
  int *values = upload();
  for (int launch = 0; launch < 3; ++launch)
    reverse<<<1, n>>>(values, !faulty);
  CHECK(cudaDeviceSynchronize());
  REQUIRE(faulty || first(values) == n - 1);
}

static void overrun(bool faulty) {
  add<<<1, 2 * n>>>(upload(), upload(), 1, n + faulty);
}

static void halfCopied(bool faulty) {
  int *half, *copy;
  CHECK(cudaMalloc(&half, bytes));
  CHECK(cudaMalloc(&copy, bytes));
  CHECK(cudaMemset(half, 0, faulty ? bytes / 2 : bytes));
  CHECK(cudaMemset(copy, 0, bytes));
  CHECK(cudaMemcpy(copy, half, bytes, cudaMemcpyDeviceToDevice));
  add<<<1, n>>>(upload(), copy, 1, n);
}

static void freed(bool faulty) {
  int *terms = upload();
  if (faulty)
    CHECK(cudaFree(terms));
  add<<<1, n>>>(upload(), terms, 1, n);
}

static void hostPointer(bool faulty) {
  int pageable[n] = {}, *sums = upload();
  if (!faulty)
    CHECK(cudaHostRegister(pageable, bytes, cudaHostRegisterDefault));
  add<<<1, n>>>(sums, pageable, 1, n);
}

static void pinned(bool faulty) {
  int *pinned, *managed;
  CHECK(cudaMallocHost(&pinned, bytes));
  CHECK(cudaMallocManaged(&managed, bytes));
  pinned[0] = 4;
  add<<<1, 2 * n>>>(managed, pinned, 1, n + faulty);
  CHECK(cudaDeviceSynchronize());
  REQUIRE(faulty || managed[0] == 5);

  int local;
  struct {
    void *address;
    cudaMemoryType type;
  } pointers[] = {{pinned + 1, cudaMemoryTypeHost},
                  {managed, cudaMemoryTypeManaged},
                  {upload(), cudaMemoryTypeDevice},
                  {&local, cudaMemoryTypeUnregistered}};
  for (auto [address, type] : pointers) {
    cudaPointerAttributes attributes;
    CHECK(cudaPointerGetAttributes(&attributes, address));
    REQUIRE(attributes.type == type);
  }
  CHECK(cudaFreeHost(pinned));
  CHECK(cudaFree(managed));
}

static void refused(bool faulty) {
  int sharedBytes = 100000;
  if (!faulty)
    CHECK(cudaFuncSetAttribute(
        reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, sharedBytes));
  reverse<<<1, n, sharedBytes>>>(upload(), true);
  REQUIRE((cudaGetLastError() != cudaSuccess) == faulty);
  CHECK(cudaGetLastError());
}

static void graph(bool faulty) {
  int *values = upload();
  cudaStream_t origin, side;
  cudaEvent_t forked, joined;
  for (cudaStream_t *stream : {&origin, &side})
    CHECK(cudaStreamCreate(stream));
  for (cudaEvent_t *event : {&forked, &joined})
    CHECK(cudaEventCreate(event));

  CHECK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
  add<<<1, n, 0, origin>>>(values, values, 100, n);
  CHECK(cudaEventRecord(forked, origin));
  CHECK(cudaStreamWaitEvent(side, forked));
  reverse<<<1, n, 0, side>>>(values, !faulty);
  CHECK(cudaEventRecord(joined, side));
  CHECK(cudaStreamWaitEvent(origin, joined));
  cudaGraph_t captured;
  cudaGraphExec_t executable;
  CHECK(cudaStreamEndCapture(origin, &captured));
  CHECK(cudaGraphInstantiate(&executable, captured));
  CHECK(cudaGraphDestroy(captured));

  REQUIRE(first(values) == 0);
  for (int replay = 0; replay < 3; ++replay)
    CHECK(cudaGraphLaunch(executable, origin));
  REQUIRE(faulty || first(values) == 300 + n - 1);
}

static void forked(bool faulty) {
  if (!fork()) {
    race(faulty);
    _exit(0);
  }
  wait(nullptr);
}

static void threads(bool faulty) {
  std::thread other(race, faulty);
  race(false);
  other.join();
}

static void variables(bool) {
  int value = 6;
  CHECK(cudaMemcpyToSymbol(factor, &value, sizeof value));
  shared = 7;
  puts("host before");
  multiply<<<1, 1>>>();
  CHECK(cudaMemcpyFromSymbol(&value, product, sizeof value));
  printf("host %d %d\n", value, shared);
}

static void describe(bool) {
  cudaDeviceProp properties;
  CHECK(cudaGetDeviceProperties(&properties, 0));
  printf("%s %d.%d %d\n", properties.name, properties.major, properties.minor,
         properties.multiProcessorCount);
}

static void missingCall(bool) {
  int *never;
  CHECK(cudaMalloc(&never, bytes));
  cudaIpcMemHandle_t handle;
  for (int call = 0; call < 2; ++call)
    REQUIRE(cudaIpcGetMemHandle(&handle, never) == cudaErrorNotSupported);
  add<<<1, n>>>(never, never, 1, n);
}

static void slow(bool) {
  int *counters;
  CHECK(cudaMalloc(&counters, 1 << 20));
  spin<<<1 << 18, 1>>>(counters, 1 << 20);
}

/// Prints the peak of memory after some faulty launches, and ten times as many.
static void many(bool) {
  for (int launch = 1; launch <= 5000; ++launch) {
    int *values = upload();
    reverse<<<1, n>>>(values, launch % 10);
    CHECK(cudaFree(values));
    rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    if (launch == 500 || launch == 5000)
      printf("%ld\n", usage.ru_maxrss);
  }
}

int main(int count, char **words) {
  struct {
    const char *name;
    void (*run)(bool);
  } parts[] = {{"race", race},
               {"overrun", overrun},
               {"half-copied", halfCopied},
               {"freed", freed},
               {"host-pointer", hostPointer},
               {"pinned", pinned},
               {"refused", refused},
               {"graph", graph},
               {"forked", forked},
               {"threads", threads},
               {"variables", variables},
               {"describe", describe},
               {"missing-call", missingCall},
               {"slow", slow},
               {"many", many}};
  for (auto [name, run] : parts)
    if (count > 1 && !strcmp(words[1], name)) {
      run(count > 2);
      return 0;
    }
  return 98;
}
