//! A stand-in for the CUDA driver, NVRTC and NCCL, built as a shared library by the tests.
//!
//! It runs no kernel, but it learns from each kernel's signature which memory it reads and writes.
//! Vector clocks tell whether every two accesses to an allocation are ordered; if not, or if any
//! other rule of the driver is broken, it aborts. Its "cubin" is the source text.

#![allow(non_snake_case, unsafe_op_in_unsafe_fn)]

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::Cell;
use std::collections::BTreeMap as Map;
use std::ffi::{CStr, CString, c_char};
use std::sync::{Arc, LazyLock, Mutex};

const CONTEXT: usize = 0xc0;
/// A green context's handle is this, plus the blocks of its largest cluster.
const GREEN: usize = 0xd0;
/// Tests change it in copies of the library.
const NVRTC_VERSION: &str = "NVRTC version 13.0";
const PER_THREAD: usize = 2;
const RELAXED: u32 = 2;
const TOTAL_MEMORY: usize = 256 << 20;

/// For each stream, how many of its operations are known to have finished.
type Clock = Map<usize, u64>;

fn join(clock: &mut Clock, other: &Clock) {
    for (stream, time) in other {
        let known = clock.entry(*stream).or_default();
        *known = *time.max(known);
    }
}

fn covers(clock: &Clock, other: &Clock) -> bool {
    other.iter().all(|(stream, time)| clock.get(stream) >= Some(time))
}

#[derive(Default)]
struct Allocation {
    bytes: usize,
    pinned: bool,
    written: Clock,
    read: Clock,
}

#[derive(Clone, Default)]
struct Operation {
    /// Addresses, each with whether it is written.
    touches: Vec<(usize, bool)>,
    fault_word: Option<usize>,
    module: Option<usize>,
}

/// A user object: its destructor runs when the last graph lets go of it.
struct Object(usize, unsafe extern "C" fn(usize));

impl Drop for Object {
    fn drop(&mut self) {
        unsafe { self.1(self.0) }
    }
}

#[derive(Clone, Default)]
struct Graph {
    operations: Vec<Operation>,
    objects: Vec<Arc<Object>>,
}

#[derive(Default)]
struct Driver {
    calls: Map<&'static str, u64>,
    failures: Map<String, u32>,
    handles: usize,
    host: Clock,
    streams: Map<usize, Clock>,
    /// The work of streams that have been destroyed.
    orphaned: Clock,
    events: Map<usize, Clock>,
    /// For each stream that is being captured, its graph and its mode.
    captures: Map<usize, (usize, u32)>,
    graphs: Map<usize, Graph>,
    /// What the last query of a capture points to. A node is its position in its graph, counted from 1.
    last_node: usize,
    objects: Map<usize, Object>,
    memory: Map<usize, Allocation>,
    /// The declarations of each module's parameters, and its launches.
    modules: Map<usize, (Vec<String>, Clock)>,
    /// The blocks in each module's clusters.
    clusters: Map<usize, usize>,
    /// The context of each stream that is in a green one.
    green: Map<usize, usize>,
    raise: bool,
    /// Fault words, each written only once the host has waited for its kernel.
    raised: Vec<(usize, Clock)>,
}

static DRIVER: LazyLock<Mutex<Driver>> =
    LazyLock::new(|| Mutex::new(Driver { streams: [(0, Clock::new())].into(), ..Driver::default() }));

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
    static MODE: Cell<u32> = const { Cell::new(0) };
}

fn setting(name: &str, default: i32) -> i32 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

impl Driver {
    fn handle(&mut self) -> usize {
        self.handles += 16;
        0x1000 + self.handles
    }

    fn count(&mut self, name: &'static str, happened: bool) {
        *self.calls.entry(name).or_default() += u64::from(happened);
    }

    unsafe fn count_flag(&mut self, flag: &'static str, function: usize, values: *const *const usize) {
        let position = self.modules[&function].0.iter().position(|text| text.ends_with(flag));
        self.count(flag, position.is_some_and(|position| **values.add(position) as u32 == 1));
    }

    fn fits_cluster(&self, function: usize, stream: usize) -> bool {
        self.green.get(&stream).is_none_or(|context| self.clusters[&function] <= context - GREEN)
    }

    fn find(&mut self, address: usize) -> Option<(usize, &mut Allocation)> {
        let (start, found) = self.memory.range_mut(..=address).next_back()?;
        (address < start + found.bytes).then_some((*start, found))
    }

    fn enqueue(&mut self, stream: usize, operation: Operation) {
        if let Some((graph, _)) = self.captures.get(&stream) {
            return self.graphs.get_mut(graph).unwrap().operations.push(operation);
        }
        assert!(stream != 0 || !self.captures.contains_key(&PER_THREAD), "the legacy stream would join a capture");
        // The per-thread stream keeps order with the legacy one, so they share a clock.
        let stream = if stream == PER_THREAD { 0 } else { stream };
        let clock = self.streams.get_mut(&stream).expect("the stream was destroyed");
        join(clock, &self.host);
        *clock.entry(stream).or_default() += 1;
        let (clock, now) = (clock.clone(), Clock::from([(stream, clock[&stream])]));
        for (address, writes) in operation.touches {
            let (_, memory) = self.find(address).expect("an operation uses memory that is not allocated");
            // Many small things share a pinned page.
            let shared = memory.pinned && memory.bytes <= 64 << 10;
            assert!(shared || covers(&clock, &memory.written), "an access races with an earlier write");
            assert!(shared || !writes || covers(&clock, &memory.read), "a write races with an earlier read");
            join(if writes { &mut memory.written } else { &mut memory.read }, &now);
        }
        if let Some(module) = operation.module {
            join(&mut self.modules.get_mut(&module).expect("the module was unloaded").1, &now);
        }
        if let Some(word) = operation.fault_word.filter(|_| std::mem::take(&mut self.raise)) {
            self.raised.push((word, now));
        }
    }

    fn copy(&mut self, to: usize, from: usize, bytes: usize, stream: usize) {
        assert!(!self.captures.contains_key(&stream), "a copy was captured");
        let mut touches = Vec::new();
        for (address, writes) in [(from, false), (to, true)] {
            if let Some((start, memory)) = self.find(address) {
                assert!(address + bytes <= start + memory.bytes, "a copy runs off its allocation");
                touches.push((address, writes));
            }
        }
        self.enqueue(stream, Operation { touches, ..Operation::default() });
        unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
    }

    fn forbid_in_capture(&self) {
        let strict = self.captures.values().any(|(_, mode)| *mode != RELAXED);
        assert!(!strict || MODE.get() == RELAXED, "a call that a capture forbids");
    }

    fn wait(&mut self, clock: Clock) {
        self.forbid_in_capture();
        self.count("waits for unfinished work", !covers(&self.host, &clock));
        join(&mut self.host, &clock);
        for (word, _) in self.raised.extract_if(.., |(_, when)| covers(&self.host, when)) {
            unsafe { *(word as *mut u32) = 1 };
        }
    }

    fn used(&self) -> usize {
        self.memory.values().filter(|memory| !memory.pinned).map(|memory| memory.bytes).sum()
    }

    fn allocate(&mut self, bytes: usize, pinned: bool) -> usize {
        self.forbid_in_capture();
        assert!(bytes > 0);
        let address = unsafe { alloc_zeroed(Layout::from_size_align(bytes, 16).unwrap()) } as usize;
        self.memory.insert(address, Allocation { bytes, pinned, ..Allocation::default() });
        address
    }

    fn free(&mut self, address: usize) {
        self.forbid_in_capture();
        let memory = self.memory.remove(&address).expect("a double free");
        assert!(covers(&self.host, &memory.written) && covers(&self.host, &memory.read), "busy memory was freed");
        unsafe { dealloc(address as *mut u8, Layout::from_size_align(memory.bytes, 16).unwrap()) };
    }
}

/// Defines entry points that count their calls and can be made to fail. `$bound` says whether they need a context.
macro_rules! entry_points {
    ($driver:ident, $bound:literal; $(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_variables)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            let $driver = &mut *DRIVER.lock().unwrap();
            *$driver.calls.entry(stringify!($name)).or_default() += 1;
            assert!(!$bound || CURRENT.get() == CONTEXT, "{} without its context", stringify!($name));
            if let Some(status) = $driver.failures.remove(stringify!($name)) {
                return status;
            }
            $body;
            0
        }
    )*};
}

entry_points! { driver, false;
    fn cuInit(flags: u32) { if let status @ 1.. = setting("MOCK_INIT", 0) { return status as u32 } }
    fn cuDriverGetVersion(version: *mut i32) {
        if std::hint::black_box(NVRTC_VERSION).ends_with("stub") { return 34 }
        *version = setting("MOCK_DRIVER", 13000)
    }
    fn cuGetErrorName(status: u32, text: *mut *const c_char) {
        *text = CString::new(format!("CUDA_ERROR_{status}")).unwrap().into_raw()
    }
    fn cuGetErrorString(status: u32, text: *mut *const c_char) { *text = c"a staged failure".as_ptr() }
    fn cuDeviceGetCount(count: *mut i32) { *count = 1 }
    fn cuDeviceGet(device: *mut i32, ordinal: i32) { *device = ordinal }
    fn cuDeviceGetName(name: *mut c_char, len: i32, device: i32) { name.copy_from(c"Mock GPU".as_ptr(), 9) }
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32) { *bytes = TOTAL_MEMORY }
    fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32) {
        let arch = setting("MOCK_ARCH", 90);
        *value = match attribute { 75 => arch / 10, 76 => arch % 10, 115 => 0, _ => 128 }
    }
    fn cuDevicePrimaryCtxRetain(context: *mut usize, device: i32) { *context = CONTEXT }
    fn cuDevicePrimaryCtxRelease_v2(device: i32) {}
    fn cuCtxGetCurrent(context: *mut usize) { *context = CURRENT.get() }
    fn cuCtxSetCurrent(context: usize) { CURRENT.set(context) }
    fn cuCtxGetId(context: usize, id: *mut usize) { *id = context }
    fn cuStreamCreate(stream: *mut usize, flags: u32) {
        assert!(CURRENT.get() == CONTEXT || driver.green.values().any(|context| *context == CURRENT.get()));
        *stream = driver.handle();
        driver.green.extend((CURRENT.get() != CONTEXT).then_some((*stream, CURRENT.get())));
        driver.streams.insert(*stream, Clock::new())
    }
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) { *mode = MODE.replace(*mode) }
}

entry_points! { driver, true;
    fn cuCtxSynchronize() {
        driver.streams.clone().into_values().chain([driver.orphaned.clone()]).for_each(|clock| driver.wait(clock))
    }
    fn cuStreamGetCtx(stream: usize, context: *mut usize) {
        assert!(driver.streams.contains_key(&stream), "the stream was destroyed");
        *context = driver.green.get(&stream).copied().unwrap_or(CONTEXT)
    }
    fn cuStreamDestroy_v2(stream: usize) {
        assert!(!driver.captures.contains_key(&stream), "a stream was destroyed during its capture");
        join(&mut driver.orphaned, &driver.streams.remove(&stream).unwrap())
    }
    fn cuStreamSynchronize(stream: usize) {
        assert!(!driver.captures.contains_key(&stream), "a capture was waited for");
        driver.wait(driver.streams[&stream].clone())
    }
    fn cuStreamWaitEvent(stream: usize, event: usize, flags: u32) {
        assert!(!driver.captures.contains_key(&stream), "a capture waits for outside work");
        join(driver.streams.get_mut(&stream).unwrap(), &driver.events[&event])
    }
    fn cuEventCreate(event: *mut usize, flags: u32) {
        *event = driver.handle();
        driver.events.insert(*event, Clock::new())
    }
    fn cuEventRecord(event: usize, stream: usize) {
        assert!(!driver.captures.contains_key(&stream), "an event was captured");
        *driver.events.get_mut(&event).unwrap() = driver.streams[&stream].clone()
    }
    fn cuEventQuery(event: usize) { if !covers(&driver.host, &driver.events[&event]) { return 600 } }
    fn cuEventSynchronize(event: usize) { driver.wait(driver.events[&event].clone()) }
    fn cuEventDestroy_v2(event: usize) { driver.events.remove(&event).unwrap() }

    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) {
        (*free, *total) = (TOTAL_MEMORY - driver.used(), TOTAL_MEMORY)
    }
    fn cuMemAlloc_v2(address: *mut usize, bytes: usize) {
        if driver.used() + bytes > TOTAL_MEMORY { return 2 }
        *address = driver.allocate(bytes, false);
        let (used, peak) = (driver.used() as u64, driver.calls.entry("peak bytes").or_default());
        *peak = used.max(*peak)
    }
    fn cuMemHostAlloc(address: *mut usize, bytes: usize, flags: u32) { *address = driver.allocate(bytes, true) }
    fn cuMemFree_v2(address: usize) { driver.free(address) }
    fn cuMemFreeHost(address: usize) { driver.free(address) }
    fn cuPointerGetAttributes(count: u32, attributes: *const u32, results: *const *mut usize, address: usize) {
        assert_eq!(std::slice::from_raw_parts(attributes, count as usize), [2, 11, 12]);
        if let Some((start, memory)) = driver.find(address) {
            *(*results).cast() = if memory.pinned { 1u32 } else { 2 };
            (**results.add(1), **results.add(2)) = (start, memory.bytes);
        }
    }
    fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        let pageable = driver.find(from).is_none();
        driver.count("copies of pageable memory", pageable);
        driver.copy(to, from, bytes, stream)
    }
    fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        let pageable = driver.find(to).is_none();
        driver.count("copies of pageable memory", pageable);
        driver.copy(to, from, bytes, stream)
    }
    fn cuMemcpyDtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) { driver.copy(to, from, bytes, stream) }
    fn cuMemsetD8Async(to: usize, byte: u8, bytes: usize, stream: usize) {
        driver.copy(to, vec![byte; bytes].as_ptr() as usize, bytes, stream)
    }

    fn cuModuleLoadData(module: *mut usize, image: *const c_char) {
        driver.forbid_in_capture();
        let source = CStr::from_ptr(image).to_str().unwrap();
        let (_, signature) = source.rsplit_once("__global__").unwrap().1.split_once("(\n").unwrap();
        let parameters = signature.split_once(')').unwrap().0.split(',').map(|text| text.trim().to_string());
        *module = driver.handle();
        let cluster = source.split_once("__cluster_dims__(").and_then(|(_, rest)| rest.split(',').next());
        driver.clusters.insert(*module, cluster.map_or(1, |blocks| blocks.parse().unwrap()));
        driver.modules.insert(*module, (parameters.collect(), Clock::new()))
    }
    fn cuModuleGetFunction(function: *mut usize, module: usize, name: usize) { *function = module }
    fn cuModuleUnload(module: usize) {
        assert!(covers(&driver.host, &driver.modules.remove(&module).unwrap().1), "a busy module was unloaded")
    }
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut i32, function: usize, threads: i32, shared: usize) {
        *blocks = 2048 / threads
    }
    fn cuOccupancyMaxActiveClusters(clusters: *mut i32, function: usize, config: *const [usize; 7]) {
        *clusters = driver.fits_cluster(function, (*config)[4]).into()
    }
    fn cuLaunchKernelEx(config: *const [usize; 7], function: usize, values: *const *const usize, extra: usize) {
        let [grid, _, _, _, stream, _, attributes] = *config;
        assert!(grid as u32 > 0);
        if !driver.fits_cluster(function, stream) { return 912 }
        driver.count("cluster launches", driver.clusters[&function] > 1);
        driver.count("launches in a green context", driver.green.contains_key(&stream));
        *driver.calls.entry("launch attributes").or_default() += u64::from(attributes as u32);
        let mut operation = Operation { module: Some(function), ..Operation::default() };
        let parameters = driver.modules.get(&function).expect("the module was unloaded").0.clone();
        for flag in ["is_invited", "invites", "loads_early"] {
            driver.count_flag(flag, function, values);
        }
        for (position, declaration) in parameters.iter().enumerate().filter(|(_, text)| text.contains('*')) {
            let address = **values.add(position);
            operation.touches.push((address, !declaration.starts_with("const")));
            operation.fault_word = operation.fault_word.or(declaration.ends_with(" fault").then_some(address));
        }
        driver.enqueue(stream, operation)
    }

    fn cuStreamBeginCapture_v2(stream: usize, mode: u32) {
        let graph = driver.handle();
        driver.graphs.insert(graph, Graph::default());
        assert!(driver.captures.insert(stream, (graph, mode)).is_none())
    }
    fn cuStreamGetCaptureInfo_v2(stream: usize, status: *mut u32, id: *mut usize, graph: *mut usize, nodes: *mut *const usize, count: *mut usize) {
        assert!(stream == PER_THREAD || driver.streams.contains_key(&stream), "the stream was destroyed");
        (*status, *id) = driver.captures.get(&stream).map_or((0, 0), |(graph, _)| (1, *graph));
        *graph = *id;
        if !nodes.is_null() {
            driver.last_node = driver.graphs[&*graph].operations.len();
            (*nodes, *count) = (&driver.last_node, driver.last_node.min(1))
        }
    }
    fn cuGraphKernelNodeSetParams_v2(node: usize, parameters: *const [usize; 6]) {
        let [function, .., values] = *parameters;
        let mut captured = driver.captures.values().filter_map(|(graph, _)| driver.graphs[graph].operations.get(node - 1));
        assert!(captured.any(|operation| operation.module == Some(function)), "a node got another's kernel");
        driver.count_flag("invites", function, values as _)
    }
    fn cuStreamEndCapture(stream: usize, graph: *mut usize) { *graph = driver.captures.remove(&stream).unwrap().0 }
    fn cuGraphInstantiateWithFlags(executable: *mut usize, graph: usize, flags: u64) {
        *executable = driver.handle();
        driver.graphs.insert(*executable, driver.graphs[&graph].clone())
    }
    fn cuGraphLaunch(graph: usize, stream: usize) {
        driver.graphs[&graph].operations.clone().into_iter().for_each(|operation| driver.enqueue(stream, operation))
    }
    fn cuGraphDestroy(graph: usize) { driver.graphs.remove(&graph).unwrap() }
    fn cuGraphExecDestroy(graph: usize) { driver.graphs.remove(&graph).unwrap() }
    fn cuUserObjectCreate(object: *mut usize, pointer: usize, destroy: unsafe extern "C" fn(usize), count: u32, flags: u32) {
        *object = driver.handle();
        driver.objects.insert(*object, Object(pointer, destroy))
    }
    fn cuGraphRetainUserObject(graph: usize, object: usize, count: u32, flags: u32) {
        driver.graphs.get_mut(&graph).unwrap().objects.push(Arc::new(driver.objects.remove(&object).unwrap()))
    }
}

entry_points! { driver, false;
    fn nvrtcVersion(major: *mut i32, minor: *mut i32) {
        let version = std::hint::black_box(NVRTC_VERSION).rsplit(' ').next().unwrap().split_once('.').unwrap();
        (*major, *minor) = (version.0.parse().unwrap(), setting("MOCK_NVRTC_MINOR", version.1.parse().unwrap()))
    }
    fn nvrtcGetNumSupportedArchs(count: *mut i32) { *count = 3 }
    fn nvrtcGetSupportedArchs(archs: *mut [i32; 3]) { *archs = [75, 80, 90] }
    fn nvrtcCreateProgram(program: *mut *const c_char, source: *const c_char, name: usize, count: i32, a: usize, b: usize) {
        *program = source
    }
    fn nvrtcCompileProgram(program: usize, count: i32, options: *const *const c_char) {
        driver.count("PTX compiles", CStr::from_ptr(*options).to_str().unwrap().contains("compute_"))
    }
    fn nvrtcGetProgramLogSize(program: usize, size: *mut usize) { *size = 18 }
    fn nvrtcGetProgramLog(program: usize, log: *mut c_char) { log.copy_from(c"Used 32 registers".as_ptr(), 18) }
    fn nvrtcGetCUBINSize(program: *const c_char, size: *mut usize) { *size = CStr::from_ptr(program).count_bytes() + 1 }
    fn nvrtcGetCUBIN(program: *const c_char, cubin: *mut c_char) {
        cubin.copy_from(program, CStr::from_ptr(program).count_bytes() + 1)
    }
    fn nvrtcGetPTXSize(program: *const c_char, size: *mut usize) { *size = CStr::from_ptr(program).count_bytes() + 1 }
    fn nvrtcGetPTX(program: *const c_char, ptx: *mut c_char) {
        ptx.copy_from(program, CStr::from_ptr(program).count_bytes() + 1)
    }
    fn nvrtcDestroyProgram(program: usize) {}

    fn ncclGetUniqueId(id: *mut Id) { *id = Id([7; 128]) }
}

#[repr(C)]
struct Id([u8; 128]);

// A communicator has one rank.
entry_points! { driver, true;
    fn ncclCommInitRank(communicator: *mut usize, ranks: i32, id: Id, rank: i32) { assert_eq!((ranks, id.0, rank), (1, [7; 128], 0)) }
    fn ncclAllGather(from: usize, to: usize, words: usize, dtype: i32, communicator: usize, stream: usize) {
        driver.copy(to, from, 8 * words, stream)
    }
    fn ncclCommAbort(communicator: usize) {}
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetErrorString(_status: u32) -> *const c_char {
    c"a staged failure".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(status: u32) -> *const c_char {
    nvrtcGetErrorString(status)
}

/// A stream in a new green context, whose largest cluster has `blocks`.
#[unsafe(no_mangle)]
extern "C" fn mock_green_stream(blocks: usize) -> usize {
    let driver = &mut *DRIVER.lock().unwrap();
    let stream = driver.handle();
    driver.streams.insert(stream, Clock::new());
    driver.green.insert(stream, GREEN + blocks);
    stream
}

/// Queues work of the user's that touches no array.
#[unsafe(no_mangle)]
extern "C" fn mock_foreign_work(stream: usize) {
    DRIVER.lock().unwrap().enqueue(stream, Operation::default());
}

/// How often `name` has been called. The empty name counts every driver call but those about the context.
#[unsafe(no_mangle)]
unsafe extern "C" fn mock_count(name: *const c_char) -> u64 {
    let name = CStr::from_ptr(name).to_str().unwrap();
    let counts = |call: &str| call == name || name.is_empty() && call.starts_with("cu") && !call.starts_with("cuCtx");
    DRIVER.lock().unwrap().calls.iter().filter(|(call, _)| counts(call)).map(|(_, count)| count).sum()
}

/// Makes the next call of `name` return `status`.
#[unsafe(no_mangle)]
unsafe extern "C" fn mock_fail(name: *const c_char, status: u32) {
    DRIVER.lock().unwrap().failures.insert(CStr::from_ptr(name).to_str().unwrap().into(), status);
}

/// Makes the next kernel that can fault do so.
#[unsafe(no_mangle)]
extern "C" fn mock_raise() {
    DRIVER.lock().unwrap().raise = true;
}
