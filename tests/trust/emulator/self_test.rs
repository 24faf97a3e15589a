//! The emulator runs right kernels, and catches wrong ones.

use gpu_fuse_codegen::Arch;

use super::{Launch, Machine, POISON, Region, available, compiler};

const BLOCKS: u32 = 4;
const THREADS: u32 = 64;

/// Each block extends what the one with the ticket before its own wrote.
const TICKETS: &str = "if (t == 0) shared.slots[0] = atomicAdd(counter + 1, 1u); __syncthreads();
    unsigned ticket = shared.slots[0];
    while (load_acquire(counter) < ticket) {}
    out[ticket * 64 + t] = ticket ? out[ticket * 64 - 64 + t] + 64 : t;
    __syncthreads(); if (t == 0) count_release(counter);";

/// Each block of a pair gives its values to the other.
const POSTS: &str =
    "if (t == 0) init_mbarrier(&shared.mbarrier), expect_bytes(&shared.mbarrier, sizeof shared.slots);
    cluster_arrive(); cluster_wait();
    store_async(~blockIdx.x & 1, &shared.slots[t], in[i], &shared.mbarrier);
    await_mbarrier(&shared.mbarrier, 0);
    out[i] = shared.slots[t];";

/// Runs `body` over `in[i] = i`, with an element for each thread, and gives `out`.
fn run(body: &str, cluster: u32, seed: u64) -> Result<Vec<u32>, String> {
    let source = format!(
        "using namespace fuse::ptx;
        struct Shared {{ unsigned long long mbarrier; unsigned slots[{THREADS}]; }};
        struct alignas(16) Wide {{ unsigned parts[4]; }};
        extern \"C\" __global__ void test(unsigned* in, unsigned* out, unsigned* counter) {{
            await_previous_kernel();
            unsigned t = threadIdx.x, i = blockIdx.x * {THREADS} + t;
            Shared& shared = shared_memory<Shared>();
            {body}
        }}"
    );
    let library = compiler::kernel_library("test", &source, Arch(90), false)?;
    let words = (0..3).map(|region| (Some(region), 0)).collect();
    let bytes: Vec<u8> = (0..BLOCKS * THREADS).flat_map(u32::to_le_bytes).collect();
    let out = Region::filled("out", POISON, bytes.len());
    let mut regions = [
        Region { name: "in".into(), writable: false, fresh: false, bytes },
        out,
        Region::filled("counter", 0, 8),
    ];
    Machine::new(Arch(90), seed)
        .launch(&mut regions, &[Launch { library, geometry: [BLOCKS, THREADS, cluster, 0], words }])?;
    Ok(regions[1].bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect())
}

fn expect_bytes(value: impl Fn(u32) -> u32) -> Result<Vec<u32>, String> {
    Ok((0..BLOCKS * THREADS).map(value).collect())
}

#[test]
fn right_kernels_give_their_values() {
    if !available() {
        return;
    }
    let exchange = "shared.slots[t] = in[i]; __syncthreads(); out[i] = shared.slots[t ^ 33];";
    let shuffles = "out[i] = __shfl_up_sync(~0u, __shfl_xor_sync(~0u, in[i], 1), 2, 8);";
    for seed in 0..8 {
        assert_eq!(run(exchange, 1, seed), expect_bytes(|i| i ^ 33));
        assert_eq!(run(shuffles, 1, seed), expect_bytes(|i| if i % 8 < 2 { i ^ 1 } else { (i - 2) ^ 1 }));
        assert_eq!(run(POSTS, 2, seed), expect_bytes(|i| i ^ THREADS));
        assert_eq!(run(TICKETS, 1, seed), expect_bytes(|i| i));
    }
}

#[test]
fn wrong_kernels_are_caught() {
    if !available() {
        return;
    }
    let lanes_race = "shared.slots[t] = in[i]; out[i] = shared.slots[t ^ 1];";
    assert_ne!(run(lanes_race, 1, 0).unwrap(), expect_bytes(|i| i ^ 1).unwrap());
    // Its values are right in every order of threads, but a GPU may reorder the writes.
    let no_release = TICKETS.replace("count_release(counter)", "atomicAdd(counter, 1u)");
    let uninitialised = POSTS.replace("cluster_arrive(); cluster_wait();", "__syncthreads();");
    assert!((0..8).any(|seed| {
        run(&uninitialised, 2, seed).is_err_and(|message| message.contains("before it is initialised"))
    }));
    assert!(run(&POSTS.replace("await_mbarrier(&shared.mbarrier, 0);", ""), 2, 0).is_err());
    let complaints = [
        ("out[i + 1] = 0;", "byte 1024 of out"),
        (no_release.as_str(), "a race on byte"),
        ("shared.slots[t] = in[i]; out[i] = shared.slots[t ^ 33];", "a race on byte"),
        ("out[i] += 1;", "nothing has written"),
        ("in[i] = 0;", "read-only"),
        ("Wide wide = *reinterpret_cast<Wide*>(in + 1); out[i] = wide.parts[0];", "misaligned"),
        ("*reinterpret_cast<Wide*>(out + 2) = Wide{};", "misaligned"),
        ("shared.slots[t + 1] = 0;", "past the end"),
        ("out[i] = int(i) + 0x7fffffff;", "overflow"),
        ("if (t % 2) __syncthreads(); else __syncwarp();", "deadlock"),
        ("if (t == 0) atomicAdd(counter, 1u); while (load_acquire(counter) < gridDim.x) {}", "deadlock"),
    ];
    for (body, complaint) in complaints {
        let outcome = run(body, 1, 0);
        assert!(outcome.as_ref().is_err_and(|message| message.contains(complaint)), "{body}: {outcome:?}");
    }
}
