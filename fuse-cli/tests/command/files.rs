//! Program files, and `.npy` files in and out. NumPy wrote those in `data/`.

use crate::Folder;

macro_rules! npy {
    ($name:literal) => {
        &include_bytes!(concat!("data/", $name, ".npy"))[..]
    };
}

#[test]
fn whatever_numpy_saves_is_read() {
    for (file, expected) in [
        (npy!("table_f4"), "[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]"),
        (npy!("fortran_f8"), "[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]"),
        (npy!("big_endian_fortran_f2"), "[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]"),
        (npy!("big_endian_i2"), "[0, 300, 600, 900, 1200, 1500]"),
        (npy!("bool"), "[false, true, false, true, false, true]"),
        (npy!("zero_d_u8"), "[18446744073709551615]"),
        (npy!("empty_f4"), "[]"),
    ] {
        let printed = Folder::with("x [1].npy", file).ok(&["run", "reshape(x, [size(x)])", "x=x [1].npy"]);
        assert_eq!(printed.trim_end(), expected);
    }
}

#[test]
fn bad_files_are_refused_by_name_and_cause() {
    let table = npy!("table_f4");
    let overflowing = String::from_utf8_lossy(&table[10..128]).replace("(2, 3)", "(4294967296, 4294967296)");
    let overflowing = [&table[..10], &overflowing.as_bytes()[..117], b"\n"].concat();
    for (file, cause) in [
        (&table[..table.len() - 1], "truncated: f32[2, 3] needs 24 bytes of data, and it has 23"),
        (&table[..40], "truncated inside its header"),
        (b"1,2,3\n4,5,6\n", "numpy.save"),
        (b"", "numpy.save"),
        (b"PK\x03\x04\x2d\0\0\0\0\0", ".npz archive"),
        (&overflowing, "too large"),
        (npy!("complex"), "'<c8' is not supported"),
        (npy!("records"), "not supported"),
        (npy!("objects"), "'|O' is not supported"),
    ] {
        for command in ["run", "emit"] {
            Folder::with("bad.npy", file).refuses(&[command, "x", "x=bad.npy"], &["bad.npy", cause]);
        }
    }
    Folder::new().refuses(&["run", "x", "x=absent.npy"], &["cannot read absent.npy"]);
}

/// The dictionary of a file's header with no spaces, and the data.
fn parts(file: &[u8]) -> (String, &[u8]) {
    let end = 10 + usize::from(u16::from_le_bytes([file[8], file[9]]));
    (String::from_utf8_lossy(&file[10..end]).replace([' ', '\n'], "").replace(",)", ")"), &file[end..])
}

#[test]
fn saved_files_are_what_numpy_would_save() {
    let folder = Folder::with("x.npy", npy!("fortran_f8"));
    let program = "y = x as f32; (x as bf16, x % 2.0 == 1.0, (x as f32)[..0], !((max(x) * 0.0) as u64))";
    assert_eq!(folder.ok(&["run", program, "x=x.npy", "y=f32[2,3]", "--out", "new/out"]), "");
    for (name, expected) in [
        ("0", npy!("table_f4")),
        ("1", npy!("bool")),
        ("2", npy!("empty_f4")),
        ("3", npy!("zero_d_u8")),
        ("y", npy!("table_f4")),
    ] {
        let saved = std::fs::read(folder.path(&format!("new/out/{name}.npy"))).unwrap();
        assert_eq!(parts(&saved), parts(expected), "{name}.npy");
    }
    folder.refuses(&["run", "1", "--out", "x.npy/out"], &["cannot make the folder x.npy/out"]);
    folder.refuses(&["run", "1", "--out", "result.npy"], &["names a folder", "DIR/0.npy"]);
}

/// A limit on the size of files stands in for the full disk.
#[cfg(unix)]
#[test]
fn a_full_disk_leaves_every_old_file_whole() {
    let folder = Folder::new();
    folder.ok(&["run", "y = 1.0; z = 2.0;", "y=f32[3]", "z=f32[100000]", "--out", "o"]);
    let files = || {
        let paths = std::fs::read_dir(folder.path("o")).unwrap().map(|file| file.unwrap().path());
        std::collections::BTreeMap::from_iter(paths.map(|path| (path.clone(), std::fs::read(path).unwrap())))
    };
    let (before, update) = (files(), ["run", "y += 1; z += 1;", "y=o/y.npy", "z=o/z.npy", "--out", "o"]);
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", r#"trap '' XFSZ; ulimit -f 100; exec "$@""#, "sh"])
        .arg(folder.command(&[]).get_program());
    let output =
        limited.args(update).args(["--device", "cpu"]).current_dir(folder.path("")).output().unwrap();
    crate::assert_holds(&String::from_utf8_lossy(&output.stderr), &["cannot write o/z.npy"]);
    assert!(output.status.code() == Some(1) && files() == before);
    folder.ok(&update);
    assert_eq!(folder.ok(&["run", "(max(y), min(z))", "y=o/y.npy", "z=o/z.npy"]), "2.0\n3.0\n");
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_mode_and_the_links_to_it() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = Folder::with("kept.npy", "old");
    std::fs::write(folder.path("usual"), "").unwrap();
    std::fs::set_permissions(folder.path("kept.npy"), PermissionsExt::from_mode(0o640)).unwrap();
    symlink("kept.npy", folder.path("0.npy")).unwrap();
    folder.ok(&["run", "(arange(2), arange(3))", "--out", "."]);
    assert_eq!(folder.ok(&["run", "x", "x=kept.npy"]), "[0, 1]\n");
    let mode = |name| folder.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("kept.npy"), mode("1.npy")), (0o640, mode("usual")));
}

#[test]
fn program_files_may_have_comments_crlf_and_a_byte_order_mark() {
    let text = "\u{feff}// größer\r\nlet y = x + 1; /* one more */\r\ny * y // done\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), &utf16, text.replace('\n', "").as_bytes()] {
        assert_eq!(Folder::with("p.fuse", file).ok(&["run", "@p.fuse", "x=2"]), "9\n");
    }
    Folder::with("p.fuse", b"x // gr\xf6\xdfer").refuses(&["run", "@p.fuse", "x=2"], &["p.fuse", "UTF-8"]);
    Folder::with("p.fuse", "x +").refuses(&["run", "@p.fuse", "x=2"], &["p.fuse"]);
    Folder::with("p.fuse", "x").refuses(&["run", "p.fuse", "x=2"], &["write @p.fuse"]);
}
