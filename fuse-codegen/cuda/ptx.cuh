// Single PTX instructions, and the block's shared memory. With CUDA's built-in shuffles, barriers
// and atomics, these are all that a host compiler must supply to run a kernel.
#ifdef __CUDACC__
// Generated code names some values that a particular kernel has no use for.
#pragma nv_diag_suppress 177, 550
namespace fuse { namespace ptx {

// A kernel asks for one type only.
template <class T> __device__ __forceinline__ T& shared_memory() {
  __shared__ T memory;
  return memory;
}

__device__ __forceinline__ unsigned char* dynamic_shared_memory() {
  extern __shared__ __align__(16) unsigned char dynamic_memory[];
  return dynamic_memory;
}

// Nothing reads or writes global memory before this.
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once every block has done this, the next kernel's blocks may start. They still wait for this kernel to end.
__device__ __forceinline__ void invite_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Reads and writes that other blocks race with. They bypass the multiprocessor's cache.
__device__ __forceinline__ unsigned load_acquire(const unsigned* from) {
  unsigned value;
  asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}
__device__ __forceinline__ unsigned long long load_relaxed(const unsigned long long* from) {
  unsigned long long value;
  asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}
// PTX treats a volatile load as a relaxed one.
__device__ __forceinline__ unsigned load_shared_relaxed(const unsigned* from) { return *static_cast<const volatile unsigned*>(from); }
__device__ __forceinline__ void store_relaxed(unsigned long long* to, unsigned long long value) {
  asm volatile("st.relaxed.gpu.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}
__device__ __forceinline__ void count_release(unsigned* counter) {
  asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}
// Both releases and acquires. The count goes round to zero after `last`.
__device__ __forceinline__ unsigned count_in_order(unsigned* counter, unsigned last) {
  unsigned before;
  asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(last) : "memory");
  return before;
}

// For the whole warp. To save registers, the assembler puts off some loads until others have been waited for.
// It cannot move them past this loop, which runs once.
__device__ __forceinline__ void start_loads() {
  asm volatile("{ .reg .pred again; .reg .u32 zero; once: bar.warp.sync -1; mov.u32 zero, %ctaid.y; setp.ne.u32 again, zero, 0; @again bra once; }" ::: "memory");
}

// A zero that the assembler cannot see, where it has a three-way integer minimum and maximum.
__device__ __forceinline__ unsigned hidden_zero() {
  unsigned zero = 0;
#if __CUDA_ARCH__ >= 900
  asm("mov.u32 %0, %%ctaid.y;" : "=r"(zero));
#endif
  return zero;
}

// Loads an element, and has the L2 cache fetch the rest of its line.
template <class T> __device__ __forceinline__ T load_with_line(const T* from) {
  union { T value; unsigned short b16; unsigned b32; unsigned long long b64; };
  if constexpr (sizeof(T) == 8) asm volatile("ld.global.L2::128B.b64 %0, [%1];" : "=l"(b64) : "l"(from) : "memory");
  else if constexpr (sizeof(T) == 4) asm volatile("ld.global.L2::128B.b32 %0, [%1];" : "=r"(b32) : "l"(from) : "memory");
  else if constexpr (sizeof(T) == 2) asm volatile("ld.global.L2::128B.b16 %0, [%1];" : "=h"(b16) : "l"(from) : "memory");
  else value = *from;
  return value;
}

// For the whole warp: the lanes whose `value` agrees with this one's in the bit `mask`. Written in C++, it takes twice the instructions.
__device__ __forceinline__ unsigned lanes_agreeing(unsigned value, unsigned mask) {
  unsigned lanes;
  asm volatile("{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0; vote.sync.ballot.b32 %0, set, -1; @!set not.b32 %0, %0; }"
               : "=r"(lanes) : "r"(value), "r"(mask));
  return lanes;
}

// `share` times 2^31, rounded to nearest. The compiler must not work it out early and keep it, which takes a register.
__device__ __forceinline__ unsigned share_of_2_31(float share) {
  unsigned units;
  asm volatile("{ .reg .f32 scaled; mul.f32 scaled, %1, 0f4F000000; cvt.rni.u32.f32 %0, scaled; }" : "=r"(units) : "f"(share));
  return units;
}

// Asks for a line to be brought into the L2 cache.
__device__ __forceinline__ void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
// The same for a stretch whose ends are aligned to 16 bytes.
__device__ __forceinline__ void prefetch_bulk(const void* address, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

#if __CUDA_ARCH__ >= 900
// A barrier for every thread of a cluster, in two halves. It orders nothing but the initialisation of mbarriers.
__device__ __forceinline__ void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ __forceinline__ void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// An mbarrier lies in shared memory. Each of its phases ends when the bytes that it expects have arrived.
__device__ __forceinline__ unsigned shared_address(const void* local) { return __cvta_generic_to_shared(local); }
__device__ __forceinline__ void init_mbarrier(unsigned long long* mbarrier) {
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(shared_address(mbarrier)) : "memory");
}
__device__ __forceinline__ void expect_bytes(unsigned long long* mbarrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(mbarrier)), "r"(bytes) : "memory");
}
// Both addresses are this block's, and stand for the same variables in the block of rank `peer`.
__device__ __forceinline__ void store_async(unsigned peer, unsigned* to, unsigned word, unsigned long long* mbarrier) {
  asm volatile("{ .reg .b32 to, inbox; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 inbox, %3, %0;"
               "  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %2, [inbox]; }"
               ::"r"(peer), "r"(shared_address(to)), "r"(word), "r"(shared_address(mbarrier)) : "memory");
}
__device__ __forceinline__ void await_mbarrier(unsigned long long* mbarrier, unsigned phase_parity) {
  asm volatile("{ .reg .pred done; retry: mbarrier.try_wait.parity.acquire.cluster.shared.b64 done, [%0], %1; @!done bra retry; }"
               ::"r"(shared_address(mbarrier)), "r"(phase_parity) : "memory");
}
#endif

// Conversions round to nearest even.
__device__ __forceinline__ float f16_to_f32(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
__device__ __forceinline__ unsigned short f32_to_f16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ unsigned short f32_to_bf16(float value) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
// Two `bf16`s or two `f16`s in a word.
template <bool BFLOAT> __device__ __forceinline__ unsigned f32_to_halves(float low, float high) {
  unsigned pair;
  if constexpr (BFLOAT) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
// For the whole warp: adds a 16 x 16 matrix times a 16 x 8 one to `c`, on the tensor cores.
#define FUSE_MMA(type) \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
template <bool BFLOAT>
__device__ __forceinline__ void mma(float (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
  if constexpr (BFLOAT) FUSE_MMA("bf16"); else FUSE_MMA("f16");
}
// The same for matrices of 16 x 4 and of 4 x 8, whose terms are added with the precision of `fma`.
__device__ __forceinline__ void mma(double (&c)[4], double a0, double a1, double b) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3]) : "d"(a0), "d"(a1), "d"(b));
#else
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+d"(c[0]), "+d"(c[1]) : "d"(a0), "d"(b));
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+d"(c[2]), "+d"(c[3]) : "d"(a1), "d"(b));
#endif
}
// NaN wins, and -0 is below +0.
__device__ __forceinline__ float max_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
__device__ __forceinline__ float min_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// For a warpgroup: starts adding each warp's 16 x 16 matrix times one of 16 x 64 to `c`. That lies in shared memory as
// blocks of 8 x 8, which are 128 bytes apart along the inner axis and `stride` apart along the other.
#define FUSE_FOUR(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define FUSE_GROUP_MMA(type) \
  asm volatile("{ .reg .pred add; setp.eq.u32 add, 0, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type \
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22," \
               " %23, %24, %25, %26, %27, %28, %29, %30, %31}, {%32, %33, %34, %35}, %36, add, 1, 1, 0; }" \
               : FUSE_FOUR(0), FUSE_FOUR(4), FUSE_FOUR(8), FUSE_FOUR(12), FUSE_FOUR(16), FUSE_FOUR(20), FUSE_FOUR(24), FUSE_FOUR(28) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor))
template <bool BFLOAT> __device__ __forceinline__ void group_mma(float (&c)[32], const unsigned (&a)[4], unsigned address, unsigned stride) {
  const unsigned long long descriptor = (unsigned long long)(stride >> 4) << 32 | ((address >> 4) + (128 >> 4 << 16));
  if constexpr (BFLOAT) FUSE_GROUP_MMA("bf16"); else FUSE_GROUP_MMA("f16");
}
// These come before the first such product, and between the last and any use of a result.
__device__ __forceinline__ void begin_group_mma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void finish_group_mma() { asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory"); }
// Between a thread's writes to shared memory and the barrier after which those products read it.
__device__ __forceinline__ void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
// Keeps the compiler from moving what makes or uses a value past those instructions.
__device__ __forceinline__ void pin(float& value) { asm volatile("" : "+f"(value)); }
__device__ __forceinline__ void pin(unsigned& value) { asm volatile("" : "+r"(value)); }
#endif

#if __CUDA_ARCH__ >= 890
// It saturates.
__device__ __forceinline__ unsigned char f32_to_f8e4m3(float value) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
  return pair;
}
#endif

// Approximations that flush subnormals to zero.
__device__ __forceinline__ float exp2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float rcp_approx(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float sqrt_approx(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

} }
#endif
