// Overruns its allocation twice, and ignores every error.

__global__ void fill(int *values) { values[threadIdx.x] = 1; }

int main() {
  int *values = nullptr;
  cudaMalloc(&values, sizeof(int));
  fill<<<1, 2>>>(values);
  fill<<<1, 2>>>(values);
  cudaDeviceSynchronize();
}
