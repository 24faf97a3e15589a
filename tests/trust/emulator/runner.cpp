// A process that runs kernels, so that a crash is one failed test. It reads memory regions and
// launches from its input, in the order that mod.rs writes them, and prints the writable regions.
#include <dlfcn.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include "runner.h"

namespace machine {
namespace {

constexpr size_t GUARD_BYTES = 1 << 24;
constexpr char CANARY = 0x5c;
constexpr unsigned TIME_LIMIT_SECONDS = 300;

struct Region {
  char *name, *pages, *start;
  size_t bytes, page_bytes;
  bool writable;
};

std::vector<Region> regions;
unsigned long long random_state;

size_t whole_pages(size_t bytes) { return (bytes + getpagesize() - 1) / getpagesize() * getpagesize(); }

void read_exactly(void* to, size_t bytes) {
  if (fread(to, 1, bytes, stdin) != bytes) fail("the job is cut short");
}

unsigned long long read_word() {
  unsigned long long word;
  read_exactly(&word, sizeof word);
  return word;
}

char* read_text() {
  size_t bytes = read_word();
  char* text = new char[bytes + 1]();
  read_exactly(text, bytes);
  return text;
}

// A region touches the guard at one end, as far as 16-byte alignment allows. Canaries fill the rest.
Region read_region() {
  Region region{read_text()};
  region.writable = read_word();
  bool is_fresh = read_word();
  region.bytes = read_word();
  size_t padded = (region.bytes + 15) / 16 * 16;
  region.page_bytes = whole_pages(padded);
  region.pages = map_guarded(region.page_bytes);
  region.start = region.pages + (random_below(4) ? region.page_bytes - padded : 0);
  memset(region.pages, CANARY, region.page_bytes);
  read_exactly(region.start, region.bytes);
  if (!region.writable) mprotect(region.pages, region.page_bytes, PROT_READ);
  if (is_fresh && region.bytes > 0) races::watch(region.name, region.start, region.bytes, true);
  return region;
}

void read_and_run_launch(unsigned resident, bool must_await) {
  void* library = dlopen(read_text(), RTLD_NOW);
  if (!library) fail("%s", dlerror());
  Launch launch{reinterpret_cast<decltype(Launch::entry)>(dlsym(library, "entry"))};
  for (unsigned* field : {&launch.grid, &launch.block, &launch.cluster, &launch.dynamic_bytes}) *field = read_word();
  std::vector<unsigned long long> words(read_word());
  for (auto& word : words) {
    size_t region = read_word();
    word = read_word() + (region < regions.size() ? reinterpret_cast<size_t>(regions[region].start) : 0);
  }
  unsigned arity = *static_cast<unsigned*>(dlsym(library, "entry_arity"));
  if (arity != words.size()) fail("%zu arguments for %u parameters", words.size(), arity);
  launch.words = words.data();
  launch.resident = resident;
  launch.must_await = must_await;
  run(launch);
}

void check_canaries(const Region& region, const char* from, const char* to) {
  for (; from < to; ++from)
    if (*from != CANARY) fail("a write to byte %td of %s, which has %zu", from - region.start, region.name, region.bytes);
}

void on_signal(int signal, siginfo_t* info, void*) {
  if (signal == SIGALRM) fail("still running after %u seconds", TIME_LIMIT_SECONDS);
  char* address = static_cast<char*>(info->si_addr);
  for (const Region& region : regions)
    if (address >= region.pages - GUARD_BYTES && address < region.pages + region.page_bytes + GUARD_BYTES)
      fail("a bad access to byte %td of %s, which has %zu and is %s", address - region.start, region.name,
           region.bytes, region.writable ? "writable" : "read-only");
  fail("%s at address %p", strsignal(signal), address);
}

void catch_signals() {
  stack_t stack{};
  stack.ss_size = 1 << 18;
  stack.ss_sp = map_guarded(stack.ss_size);
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGALRM}) sigaction(signal, &action, nullptr);
  alarm(TIME_LIMIT_SECONDS);
}

}  // namespace

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  unsigned block, thread;
  if (running_thread(block, thread)) fprintf(stderr, " (block %u, thread %u)", block, thread);
  _exit(1);
}

unsigned random_below(size_t limit) {
  random_state = random_state * 6364136223846793005 + 1442695040888963407;
  return (random_state >> 32) * limit >> 32;
}

char* map_guarded(size_t bytes) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* all = mmap(nullptr, whole_pages(bytes) + 2 * GUARD_BYTES, PROT_NONE, flags, -1, 0);
  char* start = static_cast<char*>(all) + GUARD_BYTES;
  if (all == MAP_FAILED || mprotect(start, whole_pages(bytes), PROT_READ | PROT_WRITE)) fail("out of memory");
  return start;
}

}  // namespace machine

// Kernels are compiled with -fsanitize, whose checks call these. Each is given its place in the source first.
struct Place { const char* file; unsigned line, column; };
#define ON_UNDEFINED(check, what) \
  extern "C" void __ubsan_handle_##check##_abort(const Place* at) { \
    machine::fail(what " at %s:%u:%u", at->file, at->line, at->column); \
  }
ON_UNDEFINED(type_mismatch_v1, "a misaligned access")
ON_UNDEFINED(out_of_bounds, "an index past the end of an array")
ON_UNDEFINED(shift_out_of_bounds, "a shift by more than the width")
ON_UNDEFINED(divrem_overflow, "an undefined integer division")
ON_UNDEFINED(add_overflow, "a signed overflow")
ON_UNDEFINED(sub_overflow, "a signed overflow")
ON_UNDEFINED(mul_overflow, "a signed overflow")
ON_UNDEFINED(negate_overflow, "a signed overflow")
ON_UNDEFINED(float_cast_overflow, "a float that does not fit its integer")

int main() {
  using namespace machine;
  catch_signals();
  random_state = read_word();
  unsigned resident = read_word();
  bool must_await = read_word();
  for (size_t count = read_word(); count > 0; --count) regions.push_back(read_region());
  for (size_t count = read_word(); count > 0; --count) read_and_run_launch(resident, must_await);
  for (const Region& region : regions) {
    if (!region.writable) continue;
    check_canaries(region, region.pages, region.start);
    check_canaries(region, region.start + region.bytes, region.pages + region.page_bytes);
    fwrite(region.start, 1, region.bytes, stdout);
  }
}
