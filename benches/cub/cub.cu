// Times the suite's one-dimensional workloads in CUB, with outputs and scratch preallocated,
// and prints a row of JSON for each, as harness/command.py reads them.
// usage: cub [WORKLOAD...]
// build: nvcc -O3 -std=c++17 -arch=native --extended-lambda cub.cu -o cub
#include <cub/cub.cuh>
#include <cuda/functional>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <set>
#include <string>

#include "timing.cuh"

struct Abs { __device__ float operator()(float v) const { return fabsf(v); } };
struct Square { __device__ float operator()(float v) const { return v * v; } };
struct Product { const float *x, *y; __device__ float operator()(int i) const { return x[i] * y[i]; } };
struct Gap { const float *x, *y; __device__ float operator()(int i) const { return fabsf(x[i] - y[i]); } };
struct Above { const float* x; __device__ bool operator()(int i) const { return x[i] > 0.5f; } };
struct Scale { const float* norm; __device__ float operator()(float v) const { return v / sqrtf(*norm); } };
struct Dots { const float *x, *y; __device__ float3 operator()(int i) const { float a = x[i], b = y[i]; return {a * b, a * a, b * b}; } };
struct Add3 { __device__ float3 operator()(float3 a, float3 b) const { return {a.x + b.x, a.y + b.y, a.z + b.z}; } };
struct alignas(8) Stats { float count, mean, m2, low, high; };
struct ToStats { __device__ Stats operator()(float v) const { return {1, v, 0, v, v}; } };
struct MergeStats {
  __device__ Stats operator()(Stats a, Stats b) const {
    float count = a.count + b.count, delta = b.mean - a.mean, share = count > 0 ? __fdividef(b.count, count) : 0;
    return {count, a.mean + delta * share, a.m2 + b.m2 + delta * delta * a.count * share, fminf(a.low, b.low), fmaxf(a.high, b.high)};
  }
};

template <class F> auto indexed(F f) { return thrust::make_transform_iterator(thrust::counting_iterator<int>(0), f); }

int main(int argc, char** argv) {
  const std::set<std::string> chosen(argv + 1, argv + argc);
  const int most = 1 << 28;
  float *x = normal_values(most, 1), *y = normal_values(most / 2, 2), *out = device_zeros<float>(most / 2), *small = device_zeros<float>(1024);
  const size_t capacity = 256 << 20;
  void* scratch = device_zeros<char>(capacity);
  cudaStream_t s = timing_stream();
  for (int n : {4096, 1 << 20, most / 2, most}) {
    auto time = [&](const char* workload, auto call) {
      if (!chosen.empty() && !chosen.count(workload)) return;
      report(workload, n, "cub", [&] { size_t bytes = capacity; check(call(bytes)); });
    };
    if (n != most / 2) {
      time("sum_abs", [&](size_t b) { return cub::DeviceReduce::TransformReduce(scratch, b, x, small, n, cuda::std::plus<>{}, Abs{}, 0.f, s); });
      time("stats", [&](size_t b) { return cub::DeviceReduce::TransformReduce(scratch, b, x, (Stats*)small, n, MergeStats{}, ToStats{}, Stats{0, 0, 0, INFINITY, -INFINITY}, s); });
    }
    if (n == most) continue;
    time("cosine", [&](size_t b) { return cub::DeviceReduce::Reduce(scratch, b, indexed(Dots{x, y}), (float3*)small, n, Add3{}, float3{}, s); });
    time("argmax_error", [&](size_t b) { return cub::DeviceReduce::ArgMax(scratch, b, indexed(Gap{x, y}), small, (long long*)small + 1, n, s); });
    time("normalize", [&](size_t b) {
      check(cub::DeviceReduce::TransformReduce(scratch, b, x, small, n, cuda::std::plus<>{}, Square{}, 0.f, s));
      return cub::DeviceTransform::Transform(x, out, n, Scale{small}, s);
    });
    time("cumsum_abs", [&](size_t b) { return cub::DeviceScan::InclusiveSum(scratch, b, thrust::make_transform_iterator(x, Abs{}), out, n, s); });
    time("drawdown", [&](size_t b) {
      check(cub::DeviceScan::InclusiveScan(scratch, b, x, out, cuda::maximum<>{}, n, s));
      b = capacity;
      return cub::DeviceReduce::Max(scratch, b, indexed(Gap{out, x}), small, n, s);
    });
    time("filter", [&](size_t b) { return cub::DeviceSelect::Flagged(scratch, b, indexed(Product{x, y}), indexed(Above{x}), out, (int*)small, n, s); });
    time("histogram", [&](size_t b) { return cub::DeviceHistogram::HistogramEven(scratch, b, indexed(Product{x, y}), (int*)small, 257, -4.f, 4.f, n, s); });
  }
}
