// What a kernel, compiled for the host, asks of the scheduler in runner.cpp.
#pragma once

namespace machine {

struct Index { unsigned x, y, z; };

// The warp-wide instructions. Every lane that has not exited must arrive at the same kind.
enum Collective { SYNC, SHUFFLE, SHUFFLE_XOR, SHUFFLE_UP, SHUFFLE_DOWN, MULTIPLY, VOTE };

// The most static shared memory. Dynamic shared memory follows it.
constexpr unsigned long SHARED_BYTES = 48 << 10;

// Waits for the warp, then gives the value of each lane. `present` gets a bit for each lane that came.
const unsigned* exchange(Collective kind, unsigned mask, unsigned value, unsigned* present = nullptr);
void block_barrier();
void cluster_arrive();
void cluster_wait();
void* shared_memory();
void* cluster_map(const void* local, unsigned rank);
void await_previous_kernel();
// Follows a read that other blocks race with. A thread that sees nothing new is parked.
void polled(const void* address, unsigned long long value);
// Follows a write that other blocks may be waiting for.
void published();

}  // namespace machine

extern machine::Index threadIdx, blockIdx, blockDim, gridDim;
