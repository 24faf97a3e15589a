// What the files of the runner ask of each other.
#pragma once
#include <stddef.h>

#include "machine.h"

namespace machine {

struct Launch {
  void (*entry)(const unsigned long long* words);
  const unsigned long long* words;
  unsigned grid, block, cluster, dynamic_bytes;
  unsigned resident;  // The most clusters that run at once.
  bool must_await;    // Whether the launch may overlap the previous kernel.
};

void run(const Launch& launch);
// Whether a thread of the kernel is running, and if so which.
bool running_thread(unsigned& block, unsigned& thread);

[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));
unsigned random_below(size_t limit);
// Whole pages, with inaccessible ones before and after.
char* map_guarded(size_t bytes);

namespace races {

// Checks accesses to this memory from now on, forgetting any before.
void watch(const char* name, const char* start, size_t bytes, bool must_be_written);
void begin(const Launch& launch);
bool is_checking();
// The rest are for the running thread.
void access(const void* address, size_t bytes, bool writes, bool atomic = false);
void release(const void* object);
void acquire(const void* object);
void block_barrier();

}  // namespace races
}  // namespace machine
