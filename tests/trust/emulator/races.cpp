// Finds accesses that the GPU's memory order leaves unordered, however the threads happened to run.
//
// Kernels are compiled with -fsanitize=thread, which calls the hooks below for each access. Every
// warp has a vector clock, and every byte remembers its last write and its last read. Barriers, and
// a release with its acquire, join clocks. Lanes of one warp count as ordered, and so do two plain writes.
#include <stdlib.h>
#include <string.h>

#include <unordered_map>
#include <vector>

#include "runner.h"

namespace machine { namespace races {
namespace {

// Clocks take the square of this, so a larger launch is not checked.
constexpr size_t MOST_WARPS = 2048;

// A clock of 0 means never.
struct Moment { unsigned warp : 11, atomic : 1, clock : 20; };
struct History { Moment write, read; };

struct Watched {
  const char *name, *start;
  size_t bytes;
  bool must_be_written;
  History* histories;
};

using Clock = std::vector<unsigned>;

std::vector<Watched> watched;
std::vector<Clock> clocks;
std::unordered_map<const void*, Clock> released;
unsigned warps_per_block;
// An earlier launch was not checked, so what it wrote is not known.
bool has_gaps;

unsigned own_warp() { return blockIdx.x * warps_per_block + threadIdx.x / 32; }

Clock& clock_of(unsigned warp) {
  if (clocks[warp].empty()) clocks[warp].resize(clocks.size()), clocks[warp][warp] = 2;
  return clocks[warp];
}

void join(Clock& into, const Clock& from) {
  into.resize(from.size());
  for (size_t warp = 0; warp < from.size(); ++warp) into[warp] = from[warp] > into[warp] ? from[warp] : into[warp];
}

void touch(const Watched& memory, size_t offset, size_t bytes, bool writes, bool atomic) {
  unsigned warp = own_warp();
  const Clock& clock = clock_of(warp);
  // Clock 1 stands for an earlier launch.
  auto races = [&](Moment past) { return past.clock > 1 && past.clock > clock[past.warp]; };
  for (size_t at = offset; at < offset + bytes && at < memory.bytes; ++at) {
    History& history = memory.histories[at];
    bool reads = !writes || atomic;
    if (reads && !history.write.clock && memory.must_be_written && !has_gaps)
      fail("a read of byte %zu of %s, which nothing has written", at, memory.name);
    bool after_write = reads && !(atomic && history.write.atomic) && races(history.write);
    if (after_write || (writes && races(history.read))) {
      unsigned other = after_write ? history.write.warp : history.read.warp;
      fail("a race on byte %zu of %s: nothing orders this access after a %s by warp %u of block %u", at,
           memory.name, after_write ? "write" : "read", other % warps_per_block, other / warps_per_block);
    }
    (writes ? history.write : history.read) = {warp, atomic, clock[warp]};
  }
}

// Out of line, so that the many accesses that need no check save no registers.
__attribute__((noinline)) void check(const char* at, size_t bytes, bool writes, bool atomic) {
  for (const Watched& memory : watched)
    if (size_t(at - memory.start) < memory.bytes) return touch(memory, at - memory.start, bytes, writes, atomic);
}

}  // namespace

void watch(const char* name, const char* start, size_t bytes, bool must_be_written) {
  for (Watched& memory : watched)
    if (memory.start == start) return void(memset(memory.histories, 0, bytes * sizeof(History)));
  watched.push_back({name, start, bytes, must_be_written, static_cast<History*>(calloc(bytes, sizeof(History)))});
}

void begin(const Launch& launch) {
  if (!clocks.empty())
    for (Watched& memory : watched)
      for (History* history = memory.histories; history < memory.histories + memory.bytes; ++history)
        *history = {{0, 0, history->write.clock != 0}};
  warps_per_block = (launch.block + 31) / 32;
  size_t warps = size_t(launch.grid) * warps_per_block;
  has_gaps |= warps > MOST_WARPS;
  clocks.assign(warps > MOST_WARPS ? 0 : warps, {});
  released.clear();
}

bool is_checking() { return !clocks.empty(); }

void access(const void* address, size_t bytes, bool writes, bool atomic) {
  // Most accesses are to the thread's own stack, just above this frame.
  const char* at = static_cast<const char*>(address);
  if (!clocks.empty() && size_t(at - static_cast<char*>(__builtin_frame_address(0))) >= 4096) check(at, bytes, writes, atomic);
}

void release(const void* object) {
  if (clocks.empty()) return;
  Clock& clock = clock_of(own_warp());
  join(released[object], clock);
  ++clock[own_warp()];
}

void acquire(const void* object) {
  if (auto found = released.find(object); found != released.end()) join(clock_of(own_warp()), found->second);
}

void block_barrier() {
  if (clocks.empty()) return;
  unsigned first = blockIdx.x * warps_per_block, end = first + warps_per_block;
  Clock all;
  for (unsigned warp = first; warp < end; ++warp) join(all, clock_of(warp));
  for (unsigned warp = first; warp < end; ++warp) clocks[warp] = all, ++clocks[warp][warp];
}

} }

#define HOOKS(bytes) \
  extern "C" void __tsan_read##bytes(void* at) { machine::races::access(at, bytes, false); } \
  extern "C" void __tsan_write##bytes(void* at) { machine::races::access(at, bytes, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
extern "C" void __tsan_read_range(void* at, size_t bytes) { machine::races::access(at, bytes, false); }
extern "C" void __tsan_write_range(void* at, size_t bytes) { machine::races::access(at, bytes, true); }
extern "C" void __tsan_init() {}
