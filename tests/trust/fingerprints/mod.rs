//! Shows that a refactor changes no kernel. Run `record` before and after it, and then `compare`.
//!
//! A record is a folder. Its `kernels.tsv` has a line for each kernel: the program with its inputs, the target,
//! a hash of the included headers, one of the generated code, the launch, the working memory and the arguments.
//! Each hash names a file beside it, which holds that source. Sources are the same if their [`tokens`] are.

mod tokens;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use gpu_fuse::Program;
use gpu_fuse_codegen::{Arch, KERNEL_MARKER, Kernel};

use self::tokens::{Names, Token, normalise};
use crate::case::{hash, parse_type, specs_of};
use crate::tools::{check_each, setting};
use crate::{corpus, programs, schedules};

const TABLE: &str = "kernels.tsv";

fn folder(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} must name a folder")).into()
}

/// Every workload of `benches/*.toml` at each of its shapes.
fn benchmark_lines() -> Vec<String> {
    let mut lines = Vec::new();
    for path in glob::glob("benches/**/*.toml").unwrap() {
        let file: toml::Table = fs::read_to_string(path.unwrap()).unwrap().parse().unwrap();
        for workload in file.values().filter(|entry| entry.get("program").is_some()) {
            let program = workload["program"].as_str().unwrap().lines();
            let program: Vec<_> = program.map(|line| line.split("//").next().unwrap().trim()).collect();
            for shape in workload["shapes"].as_array().unwrap() {
                let extent = |name: &str| shape.get(name).map_or(name.into(), toml::Value::to_string);
                let input = |(name, input): (&String, &toml::Value)| match input.as_str() {
                    Some(text) if let Some((dtype, rest)) = text.split_once('[') => {
                        let extents = rest.split(']').next().unwrap().split(',').map(str::trim);
                        format!("{name}={dtype}[{}]", extents.map(extent).collect::<Vec<_>>().join(","))
                    }
                    Some(dimension) => format!("{name}={}", extent(dimension)),
                    None if let Some(arrays) = input.as_array() => {
                        let types = arrays.iter().filter_map(|array| parse_type(array.as_str()?));
                        let (dtypes, lens): (Vec<_>, Vec<usize>) =
                            types.map(|(dtype, shape)| (dtype, shape.iter().product::<usize>())).unzip();
                        format!("{name}={}[{}]:list={}", dtypes[0], lens.iter().sum::<usize>(), lens.len())
                    }
                    None => format!("{name}={input}"),
                };
                let inputs = workload.get("inputs").and_then(toml::Value::as_table).into_iter().flatten();
                lines.push(format!(
                    "{} @ {}",
                    program.join(" "),
                    inputs.map(input).collect::<Vec<_>>().join(" ")
                ));
            }
        }
    }
    assert!(!lines.is_empty(), "benches/ has no programs");
    lines
}

/// The sources that a record holds. Most kernels share theirs with many others.
struct Sources {
    folder: PathBuf,
    written: Mutex<HashSet<u64>>,
}

impl Sources {
    /// The names of the files that hold the kernel's headers and its generated code.
    fn keep(&self, kernel: &Kernel) -> String {
        let (headers, body) = kernel.source.split_once(KERNEL_MARKER).unwrap();
        let keep = |source: &str| {
            let name = hash(source);
            if self.written.lock().unwrap().insert(name) {
                fs::write(self.folder.join(format!("{name:016x}.cu")), source).unwrap();
            }
            name
        };
        format!("{:016x}\t{:016x}", keep(headers), keep(body))
    }
}

/// The rows of the table that `line` gives.
fn rows(line: &str, sources: &Sources) -> Vec<String> {
    let fused = Program::parse(line.split('@').next().unwrap()).unwrap();
    let (specs, mut rows) = (specs_of(line, fused.inputs()), Vec::new());
    for (program, way) in [(&fused, "fused"), (&fused.unfused(), "unfused")] {
        for arch in [75, 80, 90, 120].map(Arch) {
            let key = |number: usize| format!("{line}\t{arch} {way} kernel {number}");
            match program.generate(&specs, arch) {
                Err(error) => rows.push(format!("{}\t\t\t{:?}", key(0), error.kind())),
                Ok(compiled) => rows.extend(compiled.kernels.iter().enumerate().map(|(number, kernel)| {
                    let Kernel { name, options, grid, block, cluster, arguments, .. } = kernel;
                    let memory = (compiled.scratch_bytes, compiled.working_bytes(), compiled.counter_bytes);
                    let launch =
                        format!("{name} {options:?} {grid}x{block}/{cluster}\t{memory:?}\t{arguments:?}");
                    format!("{}\t{}\t{launch}", key(number), sources.keep(kernel))
                })),
            }
        }
    }
    rows
}

#[test]
#[ignore = "writes every kernel's fingerprint to the folder FUSE_TEST_AFTER"]
fn record() {
    let sources = Sources { folder: folder("FUSE_TEST_AFTER"), written: Mutex::default() };
    fs::create_dir_all(&sources.folder).unwrap();
    let corpus = corpus::all_entries().into_iter().map(|(_, line)| line.to_string());
    let lines: BTreeSet<String> = corpus.chain(benchmark_lines()).chain(programs::seeded_lines()).collect();
    let share = setting("FUSE_TEST_ONE_IN").unwrap_or(1);
    let sweep = schedules::all_lines().filter(|line| hash(line).is_multiple_of(share));
    let table = Mutex::new(BTreeSet::new());
    check_each(&lines.into_iter().chain(sweep).collect::<Vec<_>>(), |line| {
        let rows = rows(line, &sources);
        table.lock().unwrap().extend(rows);
        Ok(())
    });
    let table = Vec::from_iter(table.into_inner().unwrap());
    fs::write(sources.folder.join(TABLE), table.join("\n") + "\n").unwrap();
}

/// A source of a record.
struct File {
    path: PathBuf,
    text: String,
}

fn read(folders: &[PathBuf; 2], names: [&str; 2]) -> [File; 2] {
    let paths = [0, 1].map(|side| folders[side].join(names[side]).with_extension("cu"));
    paths.map(|path| File { text: fs::read_to_string(&path).unwrap(), path })
}

/// The lines at which two sources first differ, and the names that each declares.
fn difference<'a>(files: &'a [File; 2], included: &[Names<'_>; 2]) -> (Option<String>, [Names<'a>; 2]) {
    let [(old, old_names), (new, new_names)] =
        [0, 1].map(|side| normalise(&files[side].text, &included[side]));
    let same = old.iter().zip(&new).take_while(|(old, new)| old.symbol == new.symbol).count();
    let show = |(file, tokens): (&File, &Vec<Token<'_>>)| {
        let line = tokens.get(same).or(tokens.last()).map_or(0, |token| token.line);
        format!(
            "\n  {}:{}\n    {}",
            file.path.display(),
            line + 1,
            file.text.lines().nth(line).unwrap().trim()
        )
    };
    let lines = (same < old.len().max(new.len())).then(|| files.iter().zip([&old, &new]).map(show).collect());
    (lines, [old_names, new_names])
}

/// A kernel's headers and generated code, before and after.
type Pair<'a> = ([&'a str; 2], [&'a str; 2]);

/// How each of `pairs` differs, if it does. Where the headers do, their names count by spelling.
fn differences<'a>(folders: &[PathBuf; 2], pairs: BTreeSet<Pair<'a>>) -> HashMap<Pair<'a>, String> {
    let (pairs, found) = (Vec::from_iter(pairs), Mutex::new(HashMap::new()));
    check_each(&pairs.chunk_by(|a, b| a.0 == b.0).collect::<Vec<_>>(), |pairs| {
        let headers = read(folders, pairs[0].0);
        let (in_headers, names) = difference(&headers, &Default::default());
        let names = if in_headers.is_some() { Default::default() } else { names };
        for &pair in *pairs {
            let in_body = difference(&read(folders, pair.1), &names).0;
            let what = (in_body.map(|lines| format!("the generated code{lines}")))
                .or(in_headers.as_ref().map(|lines| format!("the headers alone{lines}")));
            found.lock().unwrap().extend(what.map(|what| (pair, what)));
        }
        Ok(())
    });
    found.into_inner().unwrap()
}

/// A row of the table, without its program: the target, the two sources, and the rest.
type Row<'a> = [&'a str; 4];

fn by_program(table: &str) -> BTreeMap<&str, Vec<Row<'_>>> {
    let mut programs = BTreeMap::<_, Vec<_>>::new();
    for mut cells in table.lines().map(|line| line.splitn(5, '\t')) {
        programs.entry(cells.next().unwrap()).or_default().push([(); 4].map(|()| cells.next().unwrap()));
    }
    programs
}

#[test]
#[ignore = "compares the records in FUSE_TEST_BEFORE and FUSE_TEST_AFTER"]
fn compare() {
    let folders = ["FUSE_TEST_BEFORE", "FUSE_TEST_AFTER"].map(folder);
    let tables = folders.each_ref().map(|folder| fs::read_to_string(folder.join(TABLE)).unwrap());
    let [before, after] = tables.each_ref().map(|table| by_program(table));
    let shared: Vec<_> =
        before.iter().filter_map(|(line, old)| Some((line, old, after.get(line)?))).collect();
    fn pair<'a>((old, new): (&Row<'a>, &Row<'a>)) -> Pair<'a> {
        ([old[1], new[1]], [old[2], new[2]])
    }
    let kernels: Vec<_> = shared.iter().flat_map(|(_, old, new)| old.iter().zip(*new)).map(pair).collect();
    let is_rewritten = |&(headers, bodies): &Pair<'_>| (headers[0], bodies[0]) != (headers[1], bodies[1]);
    let rewritten = kernels.iter().copied().filter(is_rewritten).filter(|pair| !pair.1.contains(&""));
    let differences = differences(&folders, rewritten.collect());
    let change = |(old, new): (&Row<'_>, &Row<'_>)| {
        let launch = (old[3] != new[3]).then(|| format!("the launch\n    {}\n    {}", old[3], new[3]));
        Some(format!("{} differs in {}", old[0], differences.get(&pair((old, new))).cloned().or(launch)?))
    };
    let mut changed = 0;
    for (line, old, new) in &shared {
        let count = (old.len() != new.len()).then(|| format!("{} kernels became {}", old.len(), new.len()));
        let Some(change) = count.or_else(|| old.iter().zip(*new).find_map(change)) else { continue };
        changed += 1;
        println!("changed: {line}\n  {change}");
    }
    let (programs, kernels) = (shared.len(), kernels.len());
    println!(
        "{programs} programs with {kernels} kernels are in both records, of {} and {}",
        before.len(),
        after.len()
    );
    assert!(programs > 0 && changed == 0, "{changed} of {programs} programs changed");
}
