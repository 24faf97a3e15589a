// CUDA's built-in functions and those of ptx.cuh, for a host compiler. It includes no standard
// header, because it is parsed again for every kernel.
#include "machine.h"

#define __global__ __attribute__((visibility("default")))
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __cluster_dims__(...)

template <class To, class From> inline To bits_as(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}
#define memcpy __builtin_memcpy
#define __float_as_uint bits_as<unsigned, float>
#define __uint_as_float bits_as<float, unsigned>
#define __float_as_int bits_as<int, float>
#define __int_as_float bits_as<float, int>
#define __double_as_longlong bits_as<long long, double>
#define __longlong_as_double bits_as<double, long long>

#define UNARY(name) \
  extern "C" double name(double); \
  extern "C" float name##f(float); \
  inline float name(float x) { return name##f(x); }
#define BINARY(name) \
  extern "C" double name(double, double); \
  extern "C" float name##f(float, float); \
  inline float name(float a, float b) { return name##f(a, b); }
UNARY(fabs) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(erf) UNARY(erfc) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(lgamma)
BINARY(fmod) BINARY(atan2) BINARY(hypot) BINARY(copysign)
// Unlike the host's, CUDA's put -0 below +0, and take a signalling NaN as any other.
template <class T> inline T fmin(T a, T b) { return b != b || a < b || (a == b && __builtin_signbit(a)) ? a : b; }
template <class T> inline T fmax(T a, T b) { return -fmin(-a, -b); }
// Unlike the host's, CUDA's gives 1 here for a signalling NaN too.
inline float pow(float a, float b) { return a == 1 || b == 0 ? 1 : __builtin_powf(a, b); }
inline double pow(double a, double b) { return a == 1 || b == 0 ? 1 : __builtin_pow(a, b); }
#undef UNARY
#undef BINARY
extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
// The C library's own cube root is less accurate than CUDA's.
template <class T> inline T cbrt(T x) { return T(__builtin_cbrtl(x)); }
// Newton's method from 0 rises to the root, since `erf` is concave there.
template <class T> inline T erfinv(T x) {
  const long double size = __builtin_fabsl(x);
  if (!(size < 1)) return x * (size == 1 ? __builtin_inff() : __builtin_nanf(""));
  long double y = 0, step;
  do {
    step = (size < 0.5 ? size - __builtin_erfl(y) : __builtin_erfcl(y) - (1 - size)) * 0.886226925452758013649L * __builtin_expl(y * y);
    y += step;
  } while (step > y * 1e-12);
  return T(__builtin_copysignl(y, x));
}
template <class T> inline T rsqrt(T x) { return T(1 / __builtin_sqrtl(x)); }
#define __logf logf
#define __sinf sinf
#define __cosf cosf
inline float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
float __fmaf_rd(float a, float b, float c);
float __double2float_rz(double x);
inline unsigned __float2uint_rz(float x) { return x >= 4294967296.0f ? ~0u : x > 0 ? unsigned(x) : 0; }
inline int __float2int_rz(float x) { return x >= 2147483648.0f ? 2147483647 : x > -2147483648.0f ? int(x) : x == x ? ~2147483647 : 0; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }

#define __syncthreads machine::block_barrier
int __syncthreads_or(int predicate);
inline void __syncwarp(unsigned mask = ~0u) { machine::exchange(machine::SYNC, mask, 0); }
unsigned __shfl_sync(unsigned mask, unsigned value, int lane, int width = 32);
unsigned __shfl_xor_sync(unsigned mask, unsigned value, int lanes, int width = 32);
unsigned __shfl_up_sync(unsigned mask, unsigned value, unsigned delta, int width = 32);
unsigned __shfl_down_sync(unsigned mask, unsigned value, unsigned delta, int width = 32);
unsigned __ballot_sync(unsigned mask, int predicate);
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
unsigned atomicAdd(unsigned* to, unsigned value);
unsigned long long atomicAdd(unsigned long long* to, unsigned long long value);
unsigned atomicMax(unsigned* to, unsigned value);
unsigned long long atomicMax(unsigned long long* to, unsigned long long value);
unsigned atomicCAS(unsigned* to, unsigned expected, unsigned value);
unsigned atomicInc(unsigned* counter, unsigned last);

namespace fuse { namespace ptx {

template <class T> inline T& shared_memory() {
  static_assert(sizeof(T) <= machine::SHARED_BYTES, "more static shared memory than a block may have");
  return *static_cast<T*>(machine::shared_memory());
}
inline unsigned char* dynamic_shared_memory() { return static_cast<unsigned char*>(machine::shared_memory()) + machine::SHARED_BYTES; }
using machine::await_previous_kernel;
inline unsigned hidden_zero() { return 0; }
template <class T> T load_with_line(const T* from) { return *from; }
inline void invite_next_kernel() {}
inline void prefetch(const void*) {}
// It reads the stretch's last byte, so that a stretch past the end of its array is a fault.
inline void prefetch_bulk(const void* address, unsigned bytes) { static_cast<const volatile char*>(address)[bytes - 1]; }
inline unsigned lanes_agreeing(unsigned value, unsigned mask) { return __ballot_sync(~0u, value & mask) ^ (value & mask ? 0 : ~0u); }
inline unsigned share_of_2_31(float share) { return __float2uint_rz(rint(share * 0x1p31f)); }
inline void start_loads() { __syncwarp(); }
unsigned load_acquire(const unsigned* from);
unsigned long long load_relaxed(const unsigned long long* from);
unsigned load_shared_relaxed(const unsigned* from);
void store_relaxed(unsigned long long* to, unsigned long long value);
void count_release(unsigned* counter);
unsigned count_in_order(unsigned* counter, unsigned last);

#if __CUDA_ARCH__ >= 900
using machine::cluster_arrive;
using machine::cluster_wait;
void init_mbarrier(unsigned long long* mbarrier);
void expect_bytes(unsigned long long* mbarrier, unsigned bytes);
void store_async(unsigned peer, unsigned* to, unsigned word, unsigned long long* mbarrier);
void await_mbarrier(unsigned long long* mbarrier, unsigned phase_parity);
#endif

float f16_to_f32(unsigned short bits);
unsigned short f32_to_f16(float value);
#if __CUDA_ARCH__ >= 800
unsigned short f32_to_bf16(float value);
template <bool BFLOAT> unsigned f32_to_halves(float low, float high) {
  const auto narrow = BFLOAT ? f32_to_bf16 : f32_to_f16;
  return narrow(low) | unsigned(narrow(high)) << 16;
}
void mma(bool bfloat, float* c, const unsigned* words);
template <bool BFLOAT, class... Words> void mma(float (&c)[4], Words... operands) {
  const unsigned words[6] = {operands...};
  mma(BFLOAT, c, words);
}
void mma(double (&c)[4], double a0, double a1, double b);
float max_nan(float a, float b);
float min_nan(float a, float b);
#endif
#if __CUDA_ARCH__ >= 890
unsigned char f32_to_f8e4m3(float value);
#endif
float exp2_approx(float x);
float rcp_approx(float x);
float sqrt_approx(float x);

} }

namespace machine {

// Calls a kernel with parameters taken from the low bytes of 64-bit words.
struct Call {
  // Braces evaluate the arguments of a constructor from left to right.
  template <class... P> Call(void (*kernel)(P...), P... parameters) { kernel(parameters...); }
};
template <class... P> void call(void (*kernel)(P...), const unsigned long long* words) {
  Call{kernel, bits_as<P>(*words++)...};
}
template <class... P> constexpr unsigned arity(void (*)(P...)) { return sizeof...(P); }

}  // namespace machine

#define ENTRY(kernel) \
  extern "C" __global__ const unsigned entry_arity = machine::arity(kernel); \
  extern "C" __global__ void entry(const unsigned long long* words) { machine::call(kernel, words); }
