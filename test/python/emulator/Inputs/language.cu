// Features of C++, each a function of the thread's number. Built as a program,
// this prints what the host computes; built as PTX, each is a kernel.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

#define BOTH __host__ __device__
#define CALLED __host__ __device__ __noinline__

constexpr unsigned numThreads = 70;

#ifdef __CUDA_ARCH__
#define GLOBAL __device__
#define CONSTANT __constant__
#define CASE(name)                                                             \
  static BOTH uint64_t name##Value(unsigned t);                                \
  extern "C" __global__ void name(uint64_t *out) {                             \
    out[threadIdx.x] = name##Value(threadIdx.x);                               \
  }                                                                            \
  static BOTH uint64_t name##Value(unsigned t)
#else
#define GLOBAL
#define CONSTANT
#define CASE(name)                                                             \
  static uint64_t name##Value(unsigned t);                                     \
  static const int name = print(#name, name##Value);                           \
  static uint64_t name##Value(unsigned t)

static int print(const char *name, uint64_t (*function)(unsigned)) {
  for (unsigned t = 0; t < numThreads; ++t)
    printf("%s %llu\n", name, static_cast<unsigned long long>(function(t)));
  return 0;
}
#endif

int main() {}

static BOTH uint64_t mix(uint64_t x) {
  x = (x + 0x9E3779B97F4A7C15) * 0xBF58476D1CE4E5B9;
  return x ^ x >> 29;
}

static CALLED void sort(short *values, int count) {
  for (int i = 1; i < count; ++i)
    for (int j = i; j > 0 && values[j] < values[j - 1]; --j) {
      short lower = values[j];
      values[j] = values[j - 1];
      values[j - 1] = lower;
    }
}

CASE(localArrays) {
  short values[23];
  signed char table[5][3] = {{1, -2}, {3, 4, -5}};
  for (int i = 0; i < 23; ++i)
    values[i] = mix(t * 23 + i);
  sort(values, 1 + t % 23);
  return values[t % 7] * table[t % 5][t % 3];
}

static CALLED unsigned fibonacci(unsigned n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
static CALLED uint64_t ping(unsigned n, const uint64_t *outer);
static CALLED uint64_t pong(unsigned n, const uint64_t *outer) {
  uint64_t mine[3] = {n, outer[n % 3] + 1, 7};
  return n ? 3 * ping(n - 1, mine) + mine[n % 3] : outer[1];
}
static CALLED uint64_t ping(unsigned n, const uint64_t *outer) {
  uint64_t mine[3] = {outer[0], 5, n};
  return n ? pong(n - 1, mine) ^ mine[n % 3] * outer[2] : 1;
}

CASE(recursion) {
  uint64_t start[3] = {t, 2, 3};
  return fibonacci(t % 9) + 100 * ping(t % 11, start);
}

using Operation = int (*)(int, int);
static CALLED int add(int a, int b) { return a + b; }
static CALLED int shift(int a, int b) { return a << b % 8; }
static CALLED int gcd(int a, int b) { return b ? gcd(b, a % b) : a; }
GLOBAL Operation operations[] = {add, shift, gcd};

CASE(functionPointers) {
  Operation chosen = t & 4 ? add : gcd;
  return operations[t % 3](chosen(t, 12), 18);
}

struct Shape {
  BOTH virtual ~Shape() {}
  BOTH virtual int getArea() const = 0;
};
struct Square : Shape {
  BOTH Square(int side) : side(side) {}
  BOTH int getArea() const override { return side * side; }
  int side;
};
struct Twice : Shape {
  BOTH Twice(const Shape *inner) : inner(inner) {}
  BOTH int getArea() const override { return 2 * inner->getArea(); }
  const Shape *inner;
};

CASE(virtualCalls) {
  Square square(t);
  Twice twice(&square), fourTimes(&twice);
  const Shape *shapes[] = {&square, &twice, &fourTimes};
  return shapes[t % 3]->getArea();
}

CASE(heap) {
  int *values = static_cast<int *>(malloc(sizeof(int) * (t + 1)));
  for (unsigned i = 0; i <= t; ++i)
    values[i] = i * i;
  Shape *shape = new Square(values[t / 2]);
  free(values);
  int area = shape->getArea();
  delete shape;
  return area;
}

CASE(switches) {
  uint64_t x = t;
  for (unsigned step = 0; step < t % 5 + 2; ++step)
    switch (mix(x) % 13) {
    case 0:
      x += 3;
    case 1:
      x *= 5;
      break;
    case 2:
      x ^= 0xFF00;
      continue;
    case 3:
      x = mix(x);
      break;
    case 4:
      x /= 3;
      break;
    case 5:
      return x;
    case 6:
      x <<= 7;
      break;
    case 7:
      x = ~x;
      break;
    case 8:
      x %= 1000003;
      break;
    case 9:
      x -= t;
      break;
    case 11:
      goto done;
    default:
      x >>= 1;
    }
done:
  return x + 1;
}

struct Padded {
  char letter;
  double number;
  short halves[3];
  bool flag;
  unsigned low : 5;
  int high : 9;
};
static CALLED Padded change(Padded value, unsigned char byte, float4 vector) {
  value.number += vector.w * byte;
  value.halves[byte % 3] = -byte;
  value.flag = !value.flag;
  value.high -= value.low;
  return value;
}

CASE(structs) {
  Padded first;
first.letter = t;
  first.number = t / 4.0;
  first.halves[0] = first.halves[1] = first.halves[2] = 9;
  first.flag = t & 1;
  first.low = t;
  first.high = -100;
  Padded second = change(first, 3 * t, {1, 2, 3, 0.5f}), third;
  memcpy(&third, &second, sizeof third);
  return third.letter + int(8 * third.number) + 1000 * third.halves[t % 3] +
         third.flag + third.high * first.low;
}

struct Node {
  char tag;
  const int *value;
  const char *text;
  float weight;
};
GLOBAL int primes[] = {2, 3, 5, 7, 11, -13};
CONSTANT float weights[2][3] = {{0.5f, -1.25f}, {3e10f, 4, 5}};
CONSTANT double scale = 1.5;
GLOBAL Node nodes[] = {{'a', primes + 2, "first", 2}, {'b', primes, "2nd", 3}};
GLOBAL long long zeros[9];
#pragma pack(push, 1)
struct Packed {
  char tag;
  const int *value;
};
#pragma pack(pop)
GLOBAL Packed packed = {'p', primes + 4};

CASE(variables) {
  static const unsigned char digits[] = {3, 1, 4, 1, 5, 9, 2, 6, 250};
  const Node &node = nodes[t % 2];
  const float *weight = t % 4 ? &weights[t % 2][t % 3] : &node.weight;
  return node.tag + node.value[t % 4] * node.text[t % 4] + zeros[t % 9] +
         int64_t(*weight * scale * 8) + digits[t % 9] + packed.value[t % 2];
}

CASE(integers) {
  int64_t a = mix(t), b = int64_t(mix(t + 99)) >> t % 60 | 1;
  int16_t c = a, d = b;
  uint8_t e = a;
  uint64_t result = mix(a / b) + mix(a % b) + uint64_t(a) / uint64_t(b);
  result += mix(c / d) + mix(c % 7) + mix(e * e >> 3) + int8_t(e) / 3;
  result += mix(int32_t(a) / 1000) + uint32_t(a) % 37 + (c < d ? c : d);
  return result + (uint32_t(a) << t % 32 | uint32_t(a) >> (32 - t % 32) % 32);
}

CASE(wideIntegers) {
  unsigned __int128 a = (unsigned __int128)mix(t) * mix(t + 1) + mix(t + 2);
  __int128 b = -__int128(a >> t) / (mix(t) >> t % 40);
  a = a % (mix(t) | 1) + (a << t) - b;
  return uint64_t(a >> 64) ^ uint64_t(a) ^ uint64_t(double(b) < -1e10);
}

CASE(conversions) {
  float x = (int(t) - 30) * 3.25f;
  double y = double(mix(t) >> 8);
  return int(x) + short(x) + (long long)(x * 0x1p20f) + unsigned(t * 0.75f) +
         uint64_t(float(y)) + uint64_t(y / 4) + bool(x) + (x != x);
}

CASE(bytes) {
  char buffer[64];
  memset(buffer, t, sizeof buffer);
  memcpy(buffer + t % 9, "the quick brown fox jumps over", t % 30);
  auto sum = [&](auto step) {
    uint64_t total = 0;
    for (char c : buffer)
      total = total * step + c;
    return total;
  };
  return sum(3) + sum(uint64_t(131));
}

CASE(stackAllocation) {
  uint64_t total = 0;
  for (unsigned round = 1; round < 3; ++round) {
    int *values = static_cast<int *>(alloca(sizeof(int) * (t + round)));
    for (unsigned i = 0; i < t + round; ++i)
      values[i] = i * round;
    total += values[mix(t) % (t + round)];
  }
  return total;
}
