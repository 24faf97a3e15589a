//! The commands that need no GPU: `emit`, `explain`, `doctor` and `cache`.

use gpu_fuse::{Arch, ArraySpec, DType, InputSpec, Program};

use crate::{Folder, assert_holds, succeeded};

#[test]
fn emit_prints_the_source_that_the_library_compiles_without_making_the_data() {
    let spec = InputSpec::Array(ArraySpec::contiguous(DType::F32, &[1 << 36]));
    let source = Program::parse("sum(abs(x))").unwrap().cuda_source(&[spec], Arch(80)).unwrap();
    assert_holds(&source, &["__global__", "fuse_sum_abs"]);
    assert_eq!(Folder::new().ok(&["emit", "sum(abs(x))", "x=f32[68719476736]", "--arch", "sm_80"]), source);
    Folder::new().refuses(&["emit", "x", "x=f32[4]", "--arch", "sm_52"], &["sm_52", "sm_75"]);
}

#[test]
fn explain_prints_the_plan_or_its_graph() {
    let explain = ["explain", "x / sum(x)", "x=f32[100000000]"];
    assert_holds(&Folder::new().ok(&explain), &["2 passes", "sum(x)", "unfused"]);
    assert_holds(
        &Folder::new().ok(&[&explain[..], &["--dot"]].concat()),
        &["digraph", "subgraph cluster", "sum(x)"],
    );
}

#[test]
fn doctor_reports_each_part_and_a_cache_that_cannot_be_written() {
    let folder = Folder::with("file", "");
    let doctor =
        folder.command(&["doctor"]).env("FUSE_CACHE_DIR", folder.path("file/cache")).output().unwrap();
    assert_holds(&succeeded(doctor), &["driver", "NVRTC", "GPU", "FUSE_CACHE_DIR", "gives the right result"]);
}

#[test]
fn clearing_the_cache_leaves_other_files() {
    let folder = Folder::with("notes.txt", "mine");
    let cache =
        |action| succeeded(folder.command(&["cache", action]).env("FUSE_CACHE_DIR", ".").output().unwrap());
    assert_holds(&cache("info"), &["0 kernels"]);
    assert_holds(&cache("clear"), &["removed 0 kernels"]);
    assert!(folder.path("notes.txt").exists());
}

#[test]
fn a_cache_limit_is_shown_or_said_to_be_ignored() {
    let folder = Folder::new();
    let doctor =
        |limit| succeeded(folder.command(&["doctor"]).env("FUSE_CACHE_BYTES", limit).output().unwrap());
    assert_holds(&doctor("2000000"), &["of at most 2.00 MB"]);
    assert_holds(&doctor("1G"), &["FUSE_CACHE_BYTES is \"1G\", so it is ignored"]);
}
