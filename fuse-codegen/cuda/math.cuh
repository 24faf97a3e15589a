// The ops and casts that C++ spells otherwise, or leaves undefined.
#define FUSE_DEVICE __device__ __forceinline__
#define FUSE_EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
// Narrow floats are their bits.
typedef u16 f16;
typedef u16 bf16;
typedef u8 f8e4m3;
typedef u8 f8e5m2;

namespace fuse {

template <bool FIRST, class A, class B> struct Either { typedef A Type; };
template <class A, class B> struct Either<false, A, B> { typedef B Type; };

// Unsigned and at least as wide as int, so that arithmetic in it wraps.
template <class T> using Wrapping = typename Either<sizeof(T) == 8, u64, u32>::Type;

template <class T> constexpr bool is_signed = T(-1) < T(1);

template <class T> FUSE_DEVICE T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> FUSE_DEVICE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> FUSE_DEVICE T greater(T a, T b) { return a > b ? a : b; }
// The assembler of CUDA 13.0 drops the negation from `max(max(-a, b), c)`, which has one instruction for 16 and 32 bits.
// So none may be in plain sight, where it is made or where it is used. The addition that hides it is mostly free.
template <class T> FUSE_DEVICE T hidden(T a) { return sizeof(T) <= 4 ? add(a, T(ptx::hidden_zero())) : a; }
template <class T> FUSE_DEVICE T compared(T a) { return sizeof(T) > 1 ? hidden(a) : a; }
template <class T> FUSE_DEVICE T least(T a, T b) { return lesser(compared(a), compared(b)); }
template <class T> FUSE_DEVICE T greatest(T a, T b) { return greater(compared(a), compared(b)); }
template <class T> FUSE_DEVICE T sub(T a, T b) { return hidden(T(Wrapping<T>(a) - Wrapping<T>(b))); }
template <class T> FUSE_DEVICE T mul(T a, T b) { const T c(Wrapping<T>(a) * Wrapping<T>(b)); return is_signed<T> ? hidden(c) : c; }
template <class T> FUSE_DEVICE T neg(T a) { return sub(T(0), a); }
template <class T> FUSE_DEVICE T shl(T a, T b) { return T(Wrapping<T>(a) << (b & (8 * sizeof(T) - 1))); }
template <class T> FUSE_DEVICE T shr(T a, T b) { return T(a >> (b & (8 * sizeof(T) - 1))); }
template <class T> FUSE_DEVICE T magnitude(T a) { return a > T(0) ? a : neg(a); }
template <class T> FUSE_DEVICE T quotient(T a, T b) { return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? neg(a) : T(a / b); }
template <class T> FUSE_DEVICE T rem(T a, T b) { return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b); }
template <class T> FUSE_DEVICE T power(T base, T exponent) {
  T result = 1;
  for (; exponent > 0; exponent >>= 1, base = mul(base, base))
    if (exponent & 1) result = mul(result, base);
  return result;
}

// `n / d` for 0 <= n < 2^31, where 2^shift is the least power of two from d up, and
// magic is floor(2^32 * (2^shift - d) / d) + 1 (Granlund and Montgomery).
FUSE_DEVICE u32 divide_by(u32 n, u32 magic, u32 shift) { return (__umulhi(n, magic) + n) >> shift; }

FUSE_DEVICE u32 to_bits(f32 x) { return __float_as_uint(x); }
FUSE_DEVICE u64 to_bits(f64 x) { return __double_as_longlong(x); }
template <class T> FUSE_DEVICE Wrapping<T> to_bits(T x) { return sizeof(T) < 4 ? x & ((1 << 8 * (sizeof(T) % 4)) - 1) : x; }
template <class T> FUSE_DEVICE T from_bits(Wrapping<T> bits) { return T(bits); }
template <> FUSE_DEVICE f32 from_bits<f32>(u32 bits) { return __uint_as_float(bits); }
template <> FUSE_DEVICE f64 from_bits<f64>(u64 bits) { return __longlong_as_double(bits); }
template <> FUSE_DEVICE bool from_bits<bool>(u32 bits) { return u8(bits) != 0; }

template <class T> FUSE_DEVICE T count_ones(T x) { return T(__popc(u32(to_bits(x))) + __popc(u32(u64(to_bits(x)) >> 32))); }
template <class T> FUSE_DEVICE T leading_zeros(T x) {
  const u32 low = u32(to_bits(x)), high = u32(u64(to_bits(x)) >> 32);
  return T((high ? __clz(high) : 32 + __clz(low)) - (64 - 8 * int(sizeof(T))));
}

// NaN wins, and -0 is below +0, so the order of the operands never matters.
template <class T> FUSE_DEVICE T maximum(T a, T b) { return a == b ? from_bits<T>(to_bits(a) & to_bits(b)) : a > b || a != a ? a : b; }
template <class T> FUSE_DEVICE T minimum(T a, T b) { return a == b ? from_bits<T>(to_bits(a) | to_bits(b)) : a < b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
FUSE_DEVICE f32 maximum(f32 a, f32 b) { return ptx::max_nan(a, b); }
FUSE_DEVICE f32 minimum(f32 a, f32 b) { return ptx::min_nan(a, b); }
#endif

template <class T> FUSE_DEVICE T divide(T a, T b) { return a / b; }
// With no test for rare cases, of which a zero is one (Markstein). For operands that are known to give the same bits.
FUSE_DEVICE f32 divide_ordinary(f32 a, f32 b) {
  const f32 reciprocal = 1.0f / b, rough = a * reciprocal;
  return fma(fma(-b, rough, a), reciprocal, rough);
}
// `1 / x` as the compiler writes it, less its test for the ends of the range.
FUSE_DEVICE f32 reciprocal_ordinary(f32 x) {
  const f32 rough = ptx::rcp_approx(x);
  return fma(rough, -fma(x, rough, -1.0f), rough);
}
template <class T> FUSE_DEVICE T sqrt(T x) { return ::sqrt(x); }
template <class T> FUSE_DEVICE T exp(T x) { return ::exp(x); }
template <class T> FUSE_DEVICE T log(T x) { return ::log(x); }
template <class T> FUSE_DEVICE T sin(T x) { return ::sin(x); }
template <class T> FUSE_DEVICE T cos(T x) { return ::cos(x); }
#ifdef FUSE_FAST_MATH
FUSE_DEVICE f32 divide(f32 a, f32 b) { return a * ptx::rcp_approx(b); }
FUSE_DEVICE f32 sqrt(f32 x) { return ptx::sqrt_approx(x); }
FUSE_DEVICE f32 exp(f32 x) { return ptx::exp2_approx(x * 1.442695041f); }
FUSE_DEVICE f32 log(f32 x) { return __logf(x); }
FUSE_DEVICE f32 sin(f32 x) { return __sinf(x); }
FUSE_DEVICE f32 cos(f32 x) { return __cosf(x); }
#endif

// Rust's `as` from a float to an integer.
template <class T, class F> FUSE_DEVICE T saturate(F x) {
  constexpr T high = T(~0ull >> (64 - 8 * sizeof(T) + is_signed<T>)), low = T(~high);
  // The hardware's conversion saturates, and gives 0 for a NaN, but only from an f32 to 32 bits.
  if constexpr (sizeof(F) == 4 && sizeof(T) <= 4 && !is_signed<T>) return lesser<u32>(__float2uint_rz(x), high);
  else if constexpr (sizeof(F) == 4 && sizeof(T) <= 4) return ~lesser<i32>(~lesser<i32>(__float2int_rz(x), high), high);
  else return x >= F(high) ? high : x > F(low) ? T(x) : x == x ? low : T(0);
}

// An f32 that rounds to any narrower float as `x` itself would: lost bits leave the last one set.
FUSE_DEVICE f32 round_to_odd(f64 x) {
  const f32 cut = __double2float_rz(x);
  return from_bits<f32>(to_bits(cut) | (f64(cut) != x));
}

// Drops the low `DROP` bits, rounding to nearest even.
template <int DROP> FUSE_DEVICE u32 round_bits(u32 bits) { return (bits + (1u << (DROP - 1)) - 1 + (bits >> DROP & 1)) >> DROP; }

// The magnitude `a` as a float with these fraction bits and bias, and no greater than the bits `MOST`.
template <int FRACTION, int BIAS, u32 MOST> FUSE_DEVICE u32 encode_magnitude(f32 a) {
  // Adding this leaves a subnormal's bits, rounded, at the bottom of the sum.
  const f32 anchor = from_bits<f32>((127 + 24 - BIAS - FRACTION) << 23);
  if (to_bits(a) < (127 + 1 - BIAS) << 23) return to_bits(a + anchor) - to_bits(anchor);
  return lesser(round_bits<23 - FRACTION>(to_bits(a) - ((127 - BIAS) << 23)), MOST);
}

FUSE_DEVICE f32 from_f16(f16 x) { return ptx::f16_to_f32(x); }
FUSE_DEVICE f32 from_bf16(bf16 x) { return from_bits<f32>(u32(x) << 16); }
FUSE_DEVICE f32 from_f8e5m2(f8e5m2 x) { return from_f16(x << 8); }
FUSE_DEVICE f32 from_f8e4m3(f8e4m3 x) { return from_f16((x & 0x7f) == 0x7f ? 0x7fff : (x & 0x80) << 8 | (x & 0x7f) << 7) * 256.0f; }
FUSE_DEVICE f16 to_f16(f32 x) { return ptx::f32_to_f16(x); }
FUSE_DEVICE f8e5m2 to_f8e5m2(f32 x) { return x != x ? 0x7f : to_bits(x) >> 31 << 7 | encode_magnitude<2, 15, 0x7c>(fabs(x)); }
FUSE_DEVICE f8e4m3 to_f8e4m3(f32 x) {
#if __CUDA_ARCH__ >= 890
  return ptx::f32_to_f8e4m3(x);
#else
  return x != x ? 0x7f : to_bits(x) >> 31 << 7 | encode_magnitude<3, 7, 0x7e>(fabs(x));
#endif
}
FUSE_DEVICE bf16 to_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
  return ptx::f32_to_bf16(x);
#else
  return x != x ? 0x7fff : round_bits<16>(to_bits(x));
#endif
}

}
