//! Matrix products are right in each of their schedules, fuse with what is round them, and give a row the same bits in any batch.

use std::collections::BTreeMap;

use gpu_fuse::Arch;
use gpu_fuse_core::plan::Role;

use crate::backend::Backend;
use crate::case::{Case, lines};
use crate::corpus::generate;
use crate::oracle::check_line;
use crate::tools::{check_each, on_gpu, skipped};

#[test]
fn results() {
    let lines: Vec<&str> = lines(include_str!("products.txt")).collect();
    check_each(&lines, |line| check_line(line, &Backend::all(0)));
}

#[test]
fn a_gpu_without_tensor_cores_is_right() {
    let line = "matmul(softmax(matmul(q, k)), v) @ q=bf16[20,32] k=bf16[32,90] v=bf16[90,24]";
    check_line(line, &Vec::from_iter(Backend::emulated(Arch(75), 0))).unwrap();
}

/// That the result of `among` begins with the bits of `alone`, on both backends.
fn check_first_row(name: &str, alone: &Case, among: &Case) -> Result<(), String> {
    for backend in Backend::both(0) {
        let [alone, among] = [alone, among].map(|case| backend.run(case).unwrap().remove(0).bytes);
        if !among.starts_with(&alone) {
            return Err(format!("{name} differs on {backend:?}"));
        }
    }
    Ok(())
}

/// The first row by itself and in a batch, which get different tilings.
#[test]
fn a_row_gives_the_same_bits_in_any_batch() {
    let programs = [
        ("matmul(x, w)", "x=bf16[96,520] w=bf16[520,24]"),
        ("matmul(x, w)", "x=f32[20,700] w=f32[700,41]"),
        ("matmul(x, transpose(w))", "x=f32[20,700] w=f32[41,700]"),
        ("matmul(x, transpose(w))", "x=f64[20,300] w=f64[41,300]"),
        ("matmul(softmax(matmul(x, transpose(k))), v)", "x=f16[96,16] k=f16[300,16] v=f16[300,16]"),
    ];
    check_each(&programs, |(program, inputs)| {
        // The repeats make rows enough for a warp to take all segments and parts in turn.
        let repeats = if on_gpu() { 1024 } else { 1 };
        let [alone, among] = ["x[..1]".into(), format!("x[None] * full([{repeats}, 1, 1], 1) as bool")]
            .map(|x: String| Case::parse(&format!("let x = {x}; {program} as f32 @ {inputs}")));
        check_first_row(program, &alone, &among)
    });
}

/// The smallest product that takes each way, against its first row alone.
#[test]
fn every_way_to_share_a_sum_gives_the_same_bits() {
    let line =
        |x: &str, [m, n, k]: [usize; 3]| format!("matmul({x}, transpose(w)) @ x=f32[{m},{k}] w=f32[{n},{k}]");
    let shapes = [2, 16, 64, 256].map(|m| [16, 128, 1024].map(|n| [300, 1100, 4200].map(|k| [m, n, k])));
    let mut shapes = shapes.as_flattened().as_flattened().to_vec();
    shapes.sort_by_key(|shape| shape.iter().product::<usize>());
    let mut smallest = BTreeMap::new();
    for shape in shapes {
        let tiling = generate(&line("x", shape), Arch(90)).kernels[0].schedules[0].tiling.unwrap();
        smallest.entry(format!("{:?}", tiling.sharing)).or_insert(shape);
    }
    assert!(smallest.len() >= 4 && smallest.contains_key("SegmentsInBlocks"), "{smallest:?}");
    check_each(&Vec::from_iter(smallest), |(sharing, shape)| {
        let [alone, among] = ["x[..1]", "x"].map(|x| Case::parse(&line(x, *shape)));
        check_first_row(sharing, &alone, &among)
    });
}

#[test]
fn a_product_of_any_height_fills_the_gpu() {
    for dtype in ["bf16", "f32", "f64"] {
        for (n, k) in [(768, 3072), (2048, 2048), (11008, 4096)] {
            for m in [1, 20, 48, 64, 100, 256, 500, 3000] {
                let line = format!("matmul(x, transpose(w)) @ x={dtype}[{m},{k}] w={dtype}[{n},{k}]");
                let kernel = generate(&line, Arch(90)).kernels.remove(0);
                assert!(kernel.grid >= 64, "{line} has {} blocks", kernel.grid);
            }
        }
    }
}

/// Only a GPU runs `wgmma`. Forty rows are too few for it, and use `mma.sync`.
#[test]
fn warpgroups_give_the_bits_of_single_warps() {
    if !on_gpu() {
        return skipped("warpgroups, because there is no GPU");
    }
    let [few, all] = ["x[..40]", "x"].map(|x| {
        let case =
            Case::parse(&format!("matmul({x}, transpose(w)) as f32 @ x=bf16[2100,600] w=bf16[1544,600]"));
        Backend::Fused.run(&case).unwrap().remove(0).bytes
    });
    assert!(all.starts_with(&few));
}

#[test]
fn products_store_nothing_of_their_size() {
    let attention = "matmul(softmax(matmul(q, transpose(k, axes = [0, 2, 1])) * 0.1), v)";
    for line in [
        &format!("{attention} @ q=bf16[8,131072,128] k=bf16[8,131072,128] v=bf16[8,131072,128]"),
        &format!("{attention} @ q=f32[8,4,64] k=f32[8,1000000,64] v=f32[8,1000000,64]"),
        "matmul(softmax(matmul(q, transpose(k[..n]))), v[..n]) @ q=f16[4,64] k=f16[9000,64] v=f16[9000,64] n=i64[]",
        "let h = matmul(x, w); concatenate([h[.., 32..], -h[.., ..32]], axis = 1) * c @ x=f16[4,512] w=f16[512,64] c=f16[64]",
        "argmax(matmul(x, transpose(c)) - b, axis = 1) @ x=bf16[1048576,128] c=bf16[1024,128] b=bf16[1024]",
        "matmul(relu(matmul(relu(matmul(x, a)), b)), c) @ x=bf16[1048576,64] a=bf16[64,64] b=bf16[64,64] c=bf16[64,64]",
        "let h = matmul(x, transpose(w as bf16)); h[.., ..4096] * h[.., 4096..] @ x=bf16[512,4096] w=i8[8192,4096]",
    ] {
        let compiled = generate(line, Arch(90));
        let is_stored = compiled.plan.buffers.iter().any(|buffer| buffer.role == Role::Temporary);
        assert!(!is_stored && compiled.scratch_bytes < 4 << 20, "{line}\n{}", compiled.plan);
    }
}

#[test]
fn top_k_stores_no_scores() {
    for (program, inputs) in [
        ("matmul(q, transpose(x))", "q=bf16[32,384] x=bf16[1048576,384]"),
        ("2 * matmul(q, x) - b", "q=f16[4,1000,64] x=f16[64,500001] b=f32[500001]"),
        ("matmul(q, transpose(x as bf16)) * s", "q=bf16[128] x=i8[9000000,128] s=f32[9000000]"),
    ] {
        let line = format!("topk({program}, 10) @ {inputs}");
        let scores = generate(&format!("{program} @ {inputs}"), Arch(90)).plan.outputs.remove(0).shape;
        let compiled = generate(&line, Arch(90));
        let quarter_of_a_byte_each = scores.iter().product::<usize>() / 4;
        assert!(compiled.scratch_bytes < quarter_of_a_byte_each, "{line}\n{}", compiled.plan);
    }
}

/// Top-k multiplies the best columns a second time, and must find what it would among the stored scores. The float
/// sums make it do so even for arrays that are this small.
#[test]
fn top_k_gives_the_bits_of_the_whole_product() {
    let mut cases = vec![
        ("matmul(q, transpose(x)) * sum(c)", "3", "q=bf16[18,16] x=bf16[17000,16] c=f32[40]"),
        (
            "(matmul(q, x) - c / sum(c)) as f16",
            "2, largest = false",
            "q=f16[2,3,24]:small x=f16[24,3000]:small c=f32[3000]",
        ),
        (
            "matmul(q, transpose(x[ids])) / sum(c)",
            "2",
            "q=f16[3,16] x=f16[700,16] ids=i32[6500]:below=700 c=f32[40]",
        ),
        ("matmul(q, transpose(x)) + sum(q)", "1", "q=bf16[260] x=bf16[8400,260]"),
    ];
    if on_gpu() {
        cases.push(("matmul(q, transpose(x))", "2", "q=bf16[300,600] x=bf16[40010,600]"));
        cases.push(("matmul(q, x)", "7", "q=f32[2,9,100] x=f32[2,100,200000]"));
    }
    check_each(&cases, |(scores, k, inputs)| {
        let [alone, stored] = ["", ", s"]
            .map(|also| format!("let s = {scores}; let (v, i) = topk(s, {k}); (v, i{also}) @ {inputs}"));
        let products =
            |line| generate(line, Arch(90)).plan.stages.into_iter().flat_map(|stage| stage.products).count();
        assert_eq!([products(&alone), products(&stored)], [2, 1], "{alone}");
        for backend in Backend::both(0) {
            let [alone, stored] = [&alone, &stored].map(|line| backend.run(&Case::parse(line)).unwrap());
            if alone.iter().zip(&stored).any(|(own, other)| own.bytes != other.bytes) {
                return Err(format!("{scores} differs on {backend:?}"));
            }
        }
        Ok(())
    });
}

/// The keys of the first pass are the block's first loads, and here an earlier stage writes them.
#[test]
fn an_inner_product_waits_for_its_right_operand() {
    let line = "matmul(softmax(matmul(q, transpose(cumsum(k, axis = 1)))), v) @ q=bf16[4096,192] k=bf16[8192,192] v=bf16[8192,64]";
    let source = generate(line, Arch(90)).kernels.remove(0).source;
    assert!(source.find("fuse::await(").unwrap() < source.find(".load(temporary").unwrap());
}

/// The oracle has no ragged arrays, so this compares with the same attention under a mask.
#[test]
fn each_sequence_may_have_its_own_length() {
    let case = Case::parse(
        "let pages = |c| transpose(reshape(take(c, table, axis = 0), [3, -1, 2, 32]), axes = [0, 2, 1, 3]); \
         let scores = |k| matmul(q, transpose(k, axes = [0, 1, 3, 2])) * 0.1; \
         let lens = n + 1; \
         let ragged = matmul(softmax(scores(pages(k)[.., .., ..lens])), pages(v)[.., .., ..lens]); \
         let weights = softmax(if arange(80) < lens[.., None, None, None] { scores(pages(k)) } else { -INF }); \
         max(abs(ragged - matmul(weights, pages(v)))) \
         @ q=f32[3,2,4,32] k=f32[7,16,2,32] v=f32[7,16,2,32] table=i32[3,5]:below=7 n=i32[3]:below=80",
    );
    for backend in Backend::both(0) {
        let gap = backend.run(&case).unwrap()[0].get(0).to_f64();
        assert!(gap < 1e-5, "{backend:?} is off by {gap}");
    }
}
