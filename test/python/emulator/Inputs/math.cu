// The math library. Row i of the result is function i of `x`.

template <typename T>
static __device__ void evaluate(const T *in, T *out) {
  T x = in[threadIdx.x], size = fabs(x), unit = x / (size + 1);
  int exponent;
  const T results[] = {sin(x),
                       cos(x),
                       tan(x),
                       asin(unit),
                       atan2(x, T(3)),
                       exp(unit),
                       expm1(unit),
                       log(size),
                       log1p(size),
                       log10(size),
                       pow(size, T(0.375)),
                       sqrt(size),
                       rsqrt(size),
                       cbrt(x),
                       hypot(x, T(2)),
                       tanh(x),
                       sinh(unit),
                       asinh(x),
                       erf(x),
                       erfc(unit),
                       tgamma(unit + 2),
                       fmod(x, T(3)),
                       round(x),
                       frexp(x, &exponent),
                       ldexp(x, -7),
                       1 / x};
  for (T result : results) {
    out[threadIdx.x] = result;
    out += blockDim.x;
  }
}

extern "C" __global__ void f32(const float *x, float *y) { evaluate(x, y); }
extern "C" __global__ void f64(const double *x, double *y) { evaluate(x, y); }
