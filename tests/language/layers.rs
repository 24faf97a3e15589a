//! The modules of fuse-core import in one direction only, so each pass can be read without the later ones.

use std::fs;

/// The modules that `source` names in paths from `crate::`, directly or by an item that the root exports.
fn imports<'a>(source: &'a str, root: &'a str) -> Vec<&'a str> {
    let first_word =
        |path: &'a str| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    let names = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(list) => list.split(',').map(first_word).collect(),
        None => vec![first_word(path)],
    });
    let home = |name: &'a str| {
        let mut exports = root.lines().filter_map(|line| line.strip_prefix("pub use "));
        exports
            .find(|path| path.split([':', '{', '}', ',', ' ', ';']).skip(1).any(|item| item == name))
            .map_or(name, first_word)
    };
    names.map(home).collect()
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let root = fs::read_to_string("fuse-core/src/lib.rs").unwrap();
    let declared = root
        .lines()
        .filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'));
    let modules: Vec<&str> = declared.collect();
    let mut seen = 0;
    for (rank, module) in modules.iter().enumerate() {
        let files = [format!("fuse-core/src/{module}.rs"), format!("fuse-core/src/{module}/*.rs")];
        for file in files.iter().flat_map(|pattern| glob::glob(pattern).unwrap()).map(Result::unwrap) {
            for import in imports(&fs::read_to_string(&file).unwrap(), &root) {
                assert!(modules[..=rank].contains(&import), "{} imports from `{import}`", file.display());
                seen += 1;
            }
        }
    }
    assert!(seen > 100, "only {seen} imports were found");
}
