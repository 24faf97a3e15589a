//! `PROGRAM` and `NAME=VALUE` on the command line.

use crate::Folder;

#[test]
fn numbers_keep_their_kind_and_precision() {
    let printed = Folder::new().ok(&[
        "run",
        "(a + 1, b * 2, !c, d)",
        "a=9_007_199_254_740_993",
        "b=-1.5e0",
        "c=True",
        "d=-inf",
    ]);
    assert_eq!(printed, "9007199254740994\n-3.0\nfalse\n-inf\n");
}

#[test]
fn lists_shapes_and_dtypes_are_arguments() {
    let (folder, list) = (Folder::new(), "p=[i32[2] below:1, i32[2,2] below:1]");
    let program = "p += arange(size(p)); astype(reshape(p, dims), to)[1]";
    let printed = folder.ok(&["run", program, list, "dims=(2,-1)", "to=f32"]);
    assert_eq!(printed.split_whitespace().collect::<String>(), "[3.0,4.0,5.0]p.0=[0,1]p.1=[[2,3],[4,5]]");
    folder.ok(&["run", "p += 1;", list, "--out", "saved"]);
    assert_eq!(folder.ok(&["run", "sum(p)", "p=[saved/p.0.npy,saved/p.1.npy]"]), "6\n");
    assert!(folder.ok(&["explain", "sum(p)", list]).contains("i32[6]"));
    folder.refuses(&["run", "p", "p=[f32[2],f64[2]]"], &["both f32 and f64"]);
    folder.refuses(&["run", "p", "p=(2,x)"], &["not a shape"]);
}

#[test]
fn a_program_may_start_with_a_minus_and_options_may_stand_anywhere() {
    assert_eq!(Folder::new().ok(&["run", "--device", "cpu", "-x", "x=2"]), "-2\n");
    assert_eq!(Folder::new().ok(&["run", "-x", "--device=cpu", "x=2"]), "-2\n");
}

#[test]
fn random_data_repeats_and_differs_by_name() {
    let folder = Folder::new();
    let run = || folder.ok(&["run", "(x, y)", "x=f32[3]", "y=f32[3]"]);
    let printed = run();
    assert_eq!(printed, run());
    assert_ne!(printed.lines().next(), printed.lines().nth(1));
}

#[test]
fn fills_have_their_ranges() {
    let program =
        "(min(i), max(i), min(k), max(k), min(u) >= 0.5 && max(u) <= 1.5, abs(var(x) - 1.0) < 0.1, size(e))";
    let arrays =
        ["i=u8[9000]", "k=i64[90, 100] below:7", "u=bf16[9000] uniform", "x=f64[9000]", "e=bool[0,4]"];
    let printed = Folder::new().ok(&[&["run", program], &arrays[..]].concat());
    assert_eq!(printed, "1\n100\n0\n6\ntrue\ntrue\n0\n");
}

#[test]
fn a_large_bound_leaves_no_bit_fixed() {
    let program = "(reduce(k, 0, |a, b| a | b), reduce(k, !0u32, |a, b| a & b))";
    assert_eq!(Folder::new().ok(&["run", program, "k=u32[200] below:4294967296"]), "4294967295\n0\n");
}

#[test]
fn assigned_arrays_are_printed_by_name() {
    assert_eq!(Folder::new().ok(&["run", "y = arange(3); sum(y)", "y=i64[3]"]), "3\ny = [0, 1, 2]\n");
}

#[test]
fn mistakes_name_their_cause() {
    let folder = Folder::new();
    let cases: [(&[&str], &[&str]); _] = [
        (&["x + y", "x=1"], &["`y` is not given", "NAME=FILE.npy"]),
        (&["y = x * 2; sum(y)", "x=1"], &["`y` is not given", "`let y = ...;`"]),
        (&["--devise", "cpu", "x", "x=1"], &["--devise", "no such option"]),
        (&["x", "x=[1,2,3]"], &["values cannot be written", ".npy"]),
        (&["x", "x=float32[3]"], &["did you mean `f32`?"]),
        (&["x", "x=bool[3] uniform"], &["bool", "below:N"]),
        (&["x", "x=bf16[3] below:1000"], &["bf16", "1 to 257"]),
        (&["x", "x=1", "z=2"], &["no input named `z`", "x"]),
        (&["x", "x=1", "x=2"], &["`x`", "twice"]),
        (&["x", "data.npy"], &["NAME=VALUE"]),
        (&["x", "x=1,5"], &["`x`", "not a number"]),
        (&["x", "x=float[3]"], &["`float`", "f32"]),
        (&["x", "x=f32[3,-1]"], &["`-1`", "extent"]),
        (&["x", "x=f32[3"], &["f32[1024,4096]"]),
        (&["x", "x=u8[3] below:300"], &["u8", "below:300"]),
        (&["x", "x=f32[4000000000,4000000000,0]"], &["too large"]),
        (&["x", "x=1", "--device", "tpu"], &["tpu", "cuda:N"]),
        (&["sum(abz(x))", "x=1"], &["abz", "abs"]),
        (&["take(x, i)", "x=f32[1]", "i=i32[4]"], &["range"]),
    ];
    for (arguments, words) in cases {
        folder.refuses(&[&["run"], arguments].concat(), words);
    }
}
