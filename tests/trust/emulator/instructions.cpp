// The instructions that shim.h declares, compiled once. It uses compiler built-ins in place of
// <cmath>, whose overloads the shim replaces.
#include <fenv.h>

#define __CUDA_ARCH__ 900
#include "runner.h"
#include "shim.h"

using machine::exchange;
namespace races = machine::races;

// A shuffle stays inside its group of `width` lanes.
static unsigned group_start(int width) { return threadIdx.x % 32 & -width; }

unsigned __shfl_sync(unsigned mask, unsigned value, int lane, int width) {
  return exchange(machine::SHUFFLE, mask, value)[group_start(width) + (lane & (width - 1))];
}
unsigned __shfl_xor_sync(unsigned mask, unsigned value, int lanes, int width) {
  const unsigned* values = exchange(machine::SHUFFLE_XOR, mask, value);
  unsigned source = (threadIdx.x ^ lanes) % 32;
  return source < group_start(width) + width ? values[source] : value;
}
unsigned __shfl_up_sync(unsigned mask, unsigned value, unsigned delta, int width) {
  const unsigned* values = exchange(machine::SHUFFLE_UP, mask, value);
  return threadIdx.x % width >= delta % 32 ? values[threadIdx.x % 32 - delta % 32] : value;
}
unsigned __shfl_down_sync(unsigned mask, unsigned value, unsigned delta, int width) {
  const unsigned* values = exchange(machine::SHUFFLE_DOWN, mask, value);
  return threadIdx.x % width + delta % 32 < unsigned(width) ? values[threadIdx.x % 32 + delta % 32] : value;
}
unsigned __ballot_sync(unsigned mask, int predicate) {
  unsigned present, votes = 0;
  const unsigned* values = exchange(machine::VOTE, mask, predicate != 0, &present);
  for (int lane = 0; lane < 32; ++lane) votes |= (values[lane] & 1) << lane;
  return votes & present;
}

int __syncthreads_or(int predicate) {
  // Only cooperative kernels vote, and they have few blocks.
  static bool votes[1 << 12];
  bool& any = votes[blockIdx.x];
  any |= predicate != 0;
  machine::block_barrier();
  const bool found = any;
  machine::block_barrier();
  any = false;
  machine::block_barrier();
  return found;
}

template <class T> static T update(T* to, T value) {
  races::access(to, sizeof(T), true, true);
  T old = *to;
  *to = value;
  machine::published();
  return old;
}
template <class T> static T poll(const T* from) {
  T value = *from;
  machine::polled(from, value);
  return value;
}

unsigned atomicAdd(unsigned* to, unsigned value) { return update(to, *to + value); }
unsigned long long atomicAdd(unsigned long long* to, unsigned long long value) { return update(to, *to + value); }
unsigned atomicMax(unsigned* to, unsigned value) { return update(to, *to > value ? *to : value); }
unsigned long long atomicMax(unsigned long long* to, unsigned long long value) { return update(to, *to > value ? *to : value); }
unsigned atomicCAS(unsigned* to, unsigned expected, unsigned value) { return update(to, *to == expected ? value : *to); }
unsigned atomicInc(unsigned* counter, unsigned last) { return update(counter, *counter >= last ? 0 : *counter + 1); }

float __fmaf_rd(float a, float b, float c) {
  fesetround(FE_DOWNWARD);
  volatile float late = a;
  volatile float result = fmaf(late, b, c);
  fesetround(FE_TONEAREST);
  return result;
}
float __double2float_rz(double x) {
  float nearest = float(x);
  return fabs(double(nearest)) > fabs(x) ? __builtin_nextafterf(nearest, 0) : nearest;
}

namespace fuse { namespace ptx {

unsigned load_acquire(const unsigned* from) {
  races::acquire(from);
  return poll(from);
}
void count_release(unsigned* counter) {
  races::release(counter);
  atomicAdd(counter, 1u);
}
unsigned count_in_order(unsigned* counter, unsigned last) {
  races::release(counter);
  races::acquire(counter);
  return atomicInc(counter, last);
}
unsigned long long load_relaxed(const unsigned long long* from) { return poll(from); }
unsigned load_shared_relaxed(const unsigned* from) {
  races::access(from, sizeof *from, false, true);
  return *from;
}
void store_relaxed(unsigned long long* to, unsigned long long value) { update(to, value); }

// An mbarrier that awaits one arrival, and the bytes that it announces.
struct Mbarrier {
  static constexpr unsigned short OPEN = 0x0b0c;
  unsigned short mark;
  unsigned char phase, arrived;
  int missing_bytes;

  static Mbarrier& at(void* address) {
    Mbarrier& mbarrier = *static_cast<Mbarrier*>(address);
    if (mbarrier.mark != OPEN) machine::fail("an mbarrier is used before it is initialised");
    return mbarrier;
  }
  void settle() {
    if (arrived && missing_bytes == 0) ++phase, arrived = false;
    machine::published();
  }
};

void init_mbarrier(unsigned long long* mbarrier) { *reinterpret_cast<Mbarrier*>(mbarrier) = {Mbarrier::OPEN}; }
void expect_bytes(unsigned long long* address, unsigned bytes) {
  Mbarrier& mbarrier = Mbarrier::at(address);
  if (mbarrier.arrived) machine::fail("two arrivals in one phase of an mbarrier");
  mbarrier.arrived = true, mbarrier.missing_bytes += bytes;
  mbarrier.settle();
}
void store_async(unsigned peer, unsigned* to, unsigned word, unsigned long long* address) {
  Mbarrier& mbarrier = Mbarrier::at(machine::cluster_map(address, peer));
  to = static_cast<unsigned*>(machine::cluster_map(to, peer));
  races::access(to, sizeof word, true);
  *to = word;
  races::release(&mbarrier);
  mbarrier.missing_bytes -= sizeof word;
  mbarrier.settle();
}
void await_mbarrier(unsigned long long* address, unsigned phase_parity) {
  for (Mbarrier& mbarrier = Mbarrier::at(address); mbarrier.phase % 2 == phase_parity;) machine::polled(address, mbarrier.phase);
  races::acquire(address);
}

float f16_to_f32(unsigned short bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float magnitude = exponent == 31  ? (fraction ? __builtin_nanf("") : __builtin_inff())
                    : exponent == 0 ? fraction * 0x1p-24f
                                    : __builtin_ldexpf(1024 + fraction, exponent - 25);
  return bits >> 15 ? -magnitude : magnitude;
}
unsigned short f32_to_f16(float value) {
  if (value != value) return 0x7fff;
  unsigned sign = __float_as_uint(value) >> 16 & 0x8000;
  if (fabs(value) >= 65520) return sign | 0x7c00;
  int exponent = fabs(value) < 0x1p-14f ? -14 : __builtin_ilogbf(value);
  return sign | (((exponent + 14) << 10) + int(rint(__builtin_ldexpf(fabs(value), 10 - exponent))));
}
unsigned short f32_to_bf16(float value) {
  unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
unsigned char f32_to_f8e4m3(float value) {
  if (value != value) return 0x7f;
  float magnitude = fmin(fabs(value), 448.f);
  int exponent = magnitude < 0x1p-6f ? -6 : __builtin_ilogbf(magnitude);
  return __float_as_uint(value) >> 31 << 7 | (((exponent + 6) << 3) + int(rint(__builtin_ldexpf(magnitude, 3 - exponent))));
}
// The products and their sum are exact, or nearly. Like the hardware, it then rounds towards zero.
void mma(bool bfloat, float* c, const unsigned* words) {
  unsigned all[6][32];
  for (int k = 0; k < 6; ++k) memcpy(all[k], exchange(machine::MULTIPLY, ~0u, words[k]), sizeof all[k]);
  const auto element = [&](int word, int line, int k) -> double {
    const unsigned short bits = all[word][4 * line + k % 8 / 2] >> k % 2 * 16;
    return bfloat ? __uint_as_float(unsigned(bits) << 16) : f16_to_f32(bits);
  };
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    double sum = c[i];
    for (int k = 0; k < 16; ++k) sum += element(k / 8 * 2 + i / 2, lane / 4, k) * element(4 + k / 8, lane % 4 * 2 + i % 2, k);
    c[i] = fabs(sum) >= 0x1p128 ? float(sum) : __double2float_rz(sum);
  }
}
void mma(double (&c)[4], double a0, double a1, double b) {
  const double own[3] = {a0, a1, b};
  unsigned words[6], all[6][32];
  memcpy(words, own, sizeof own);
  for (int k = 0; k < 6; ++k) memcpy(all[k], exchange(machine::MULTIPLY, ~0u, words[k]), sizeof all[k]);
  const auto element = [&](int operand, int line, int k) {
    return bits_as<double>(all[2 * operand][4 * line + k] | (unsigned long long)all[2 * operand + 1][4 * line + k] << 32);
  };
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i)
    for (int k = 0; k < 4; ++k) c[i] = fma(element(i / 2, lane / 4, k), element(2, lane % 4 * 2 + i % 2, k), c[i]);
}
float max_nan(float a, float b) {
  if (a != a || b != b) return __uint_as_float(0x7fffffff);
  return a == b ? __uint_as_float(__float_as_uint(a) & __float_as_uint(b)) : a > b ? a : b;
}
float min_nan(float a, float b) { return -max_nan(-a, -b); }

static float flush(float x) { return fabs(x) < 0x1p-126f ? copysign(0.f, x) : x; }
float exp2_approx(float x) { return flush(exp2(flush(x))); }
float rcp_approx(float x) { return flush(1 / flush(x)); }
float sqrt_approx(float x) { return flush(sqrt(flush(x))); }

} }
