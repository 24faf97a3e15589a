//! NCCL itself. Each rank is a process, and all share one GPU and meet on the loopback interface.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use gpu_fuse::cudarc::nccl::{Comm, Id};
use gpu_fuse::{Array, Communicator, CommunicatorId, Device, ErrorKind, Program, Result};

use crate::shards::{PROGRAMS, assert_agree, values};
use crate::{device, refused, skip, user_stream};

/// Starts a line of a rank's output that must be the same on every rank.
const SHARED: &str = "all ranks: ";

#[test]
fn one_rank_gets_the_whole() {
    run_ranks("nccl::one_rank_gets_the_whole", &[0, 5000], false);
}

#[test]
fn two_ranks_merge_uneven_shards() {
    run_ranks("nccl::two_ranks_merge_uneven_shards", &[0, 1, 5000], false);
}

#[test]
fn three_ranks_merge_an_empty_shard() {
    run_ranks("nccl::three_ranks_merge_an_empty_shard", &[0, 3877, 3877, 5000], false);
}

#[test]
fn two_ranks_may_use_cudarcs_communicator() {
    run_ranks("nccl::two_ranks_may_use_cudarcs_communicator", &[0, 0, 5000], true);
}

#[test]
fn the_cpu_cannot_join() {
    refused(
        Communicator::join(&Device::cpu(), CommunicatorId([0; _]), 0, 1),
        ErrorKind::Device,
        "only on a GPU",
    );
}

/// Runs `test` again in a process for each rank, whose shard has the rows between two of `cuts`.
fn run_ranks(test: &str, cuts: &[usize], with_cudarc: bool) {
    if let Ok(rank) = std::env::var("TEST_RANK") {
        return be_rank(rank.parse().unwrap(), cuts, with_cudarc).unwrap();
    }
    if device().is_cpu() {
        return skip("a GPU");
    }
    let folder = tempfile::tempdir().unwrap();
    let libraries = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let libraries =
        std::env::join_paths(std::env::split_paths(&libraries).chain([folder.path().into()])).unwrap();
    let start = |rank: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", test, "--nocapture"]).stdout(Stdio::piped());
        command
            .env("TEST_RANK", rank.to_string())
            .env("TEST_FOLDER", folder.path())
            .env("LD_LIBRARY_PATH", &libraries);
        // NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
        command
            .env("NCCL_HOSTID", format!("host{rank}"))
            .env("NCCL_SOCKET_IFNAME", "lo")
            .env("NCCL_NET", "Socket");
        command.envs([("NCCL_IB_DISABLE", "1"), ("NCCL_NET_PLUGIN", "none"), ("NCCL_RAS_ENABLE", "0")]);
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(|line| line.unwrap());
        (child, lines.filter_map(|line| Some(line.split_once(SHARED)?.1.to_owned())).peekable())
    };
    let mut ranks = vec![start(0)];
    // Its first line says that the id is in the folder.
    ranks[0].1.peek().expect("rank 0 finds NCCL and makes an id");
    ranks.extend((1..cuts.len() - 1).map(start));
    let said: Vec<Vec<String>> = ranks.iter_mut().map(|(_, lines)| lines.collect()).collect();
    ranks.iter_mut().for_each(|(child, _)| assert!(child.wait().unwrap().success()));
    assert!(said.iter().all(|lines| *lines == said[0] && lines.len() > PROGRAMS.len()), "{said:#?}");
}

fn be_rank(rank: usize, cuts: &[usize], with_cudarc: bool) -> Result<()> {
    let (folder, ranks, device) = (std::env::var("TEST_FOLDER").unwrap(), cuts.len() - 1, device());
    let id_file = Path::new(&folder).join("id");
    if rank == 0 {
        std::fs::write(&id_file, CommunicatorId::new()?.0).unwrap();
        // cudarc finds NCCL only as `libnccl.so`.
        let mapped = std::fs::read_to_string("/proc/self/maps").unwrap();
        let library = mapped.split_whitespace().find(|word| word.contains("/libnccl.so")).unwrap();
        std::os::unix::fs::symlink(library, Path::new(&folder).join("libnccl.so")).unwrap();
    }
    println!("{SHARED}ready");
    let id = CommunicatorId(std::fs::read(id_file).unwrap().try_into().unwrap());
    type AllReduce = Box<dyn Fn(&gpu_fuse::Sharded, &Array) -> Result<Vec<Array>>>;
    let all_reduce: AllReduce = if with_cudarc {
        let comm =
            Comm::from_rank(user_stream().unwrap(), rank, ranks, Id::uninit(bytemuck::cast(id.0))).unwrap();
        Box::new(move |program, x| program.all_reduce(&comm, &[x.into()]))
    } else {
        refused(Communicator::join(&device, id, ranks, ranks), ErrorKind::Argument, "there is no rank");
        let communicator = Communicator::join(&device, id, rank, ranks)?;
        Box::new(move |program, x| communicator.all_reduce(program, &[x.into()]))
    };
    let all_reduce = |text: &str, x: &Array| all_reduce(&Program::parse(text)?.sharded(&["x"])?, x);
    let whole = device.upload_shaped(&values(), &[cuts[ranks], 3])?;
    let (shard, is_last) = (whole.slice(0, cuts[rank] as isize..cuts[rank + 1] as isize)?, rank == ranks - 1);

    // The last rank alone goes wrong: in its data, then in its program, then in its shape.
    let blame = |cause: &'static str| {
        if is_last { cause.to_owned() } else { format!("rank {} could not", ranks - 1) }
    };
    let divisors = device.upload(&[1, i32::from(!is_last)])?;
    refused(all_reduce("sum(1 / x)", &divisors), ErrorKind::Data, &blame("division by zero"));
    let (text, kind) = if is_last { ("x / sum(x)", ErrorKind::Shape) } else { ("sum(x)", ErrorKind::Data) };
    refused(all_reduce(text, &shard), kind, &blame("a shard at a time"));
    if ranks > 1 {
        let narrower = shard.slice(1, ..if is_last { 2 } else { 3 })?;
        refused(all_reduce("sum(x, axis = 0)", &narrower), ErrorKind::Shape, "has a state of");
    }
    for text in PROGRAMS {
        let merged = all_reduce(text, &shard)?;
        assert_agree(&merged, &Program::parse(text)?.call(&[(&whole).into()])?)?;
        println!("{SHARED}{:?}", merged.iter().map(Array::to_bytes).collect::<Result<Vec<_>>>()?);
    }
    Ok(())
}
