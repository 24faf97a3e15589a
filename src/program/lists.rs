//! Lists of arrays as arguments: what they must satisfy, and the tables through which kernels find their arrays.

use std::ops::Range;
use std::sync::Arc;

use arc_swap::ArcSwap;
use gpu_fuse_core::limits::MAX_LIST_ARRAYS;
use gpu_fuse_core::{DType, Error, ErrorKind, Result, list};

use super::Program;
use super::call::Input;
use crate::cuda::queue::Queue;
use crate::storage::Storage;
use crate::{Array, Device};

/// How many tables a prepared program keeps. A training loop meets the same few sets of addresses again and again.
const REMEMBERED: usize = 64;

/// The dtype and the length of the array that `arrays` stand for.
pub(crate) fn measure(arrays: &[&Array]) -> (DType, usize) {
    let len = arrays.iter().map(|array| array.len()).fold(0, usize::saturating_add);
    (arrays.first().map_or(DType::F32, |first| first.dtype()), len)
}

/// One array of a list: its addresses, the list's position among the arguments, and its own in the list.
type Member = (Range<usize>, usize, usize);

impl Program {
    /// Checks each list's arrays, and that nothing which the call writes overlaps one of them.
    pub(super) fn check_lists(&self, all: &[Input<'_>]) -> Result<()> {
        let mut members: Vec<Member> = Vec::new();
        for (position, input) in all.iter().enumerate() {
            let Input::List { arrays, dtype, .. } = *input else { continue };
            if arrays.len() > MAX_LIST_ARRAYS {
                let (name, count) = (self.name(position), arrays.len());
                let message =
                    format!("{name} has {count} arrays, which is past the limit of {MAX_LIST_ARRAYS}");
                return Err(
                    Error::new(ErrorKind::Limit, message).with_help("make a call for each part of the list")
                );
            }
            let is_assigned = self.graph.assigns(position);
            for (number, array) in arrays.iter().enumerate() {
                let layout = array.layout()?;
                let (kind, fault, help) = if layout.dtype != dtype {
                    let fault = format!("is {}, but the first is {dtype}", layout.dtype);
                    (ErrorKind::Type, fault, "pass a list for each dtype")
                } else if !layout.is_dense() {
                    (
                        ErrorKind::Argument,
                        "is not contiguous".into(),
                        "pass a contiguous copy, or pass it on its own",
                    )
                } else if is_assigned && array.is_read_only() {
                    (ErrorKind::Argument, "is assigned, but is read-only".into(), "assign a `copy()`")
                } else {
                    let addresses = array.address()..array.address() + layout.bytes();
                    members.extend((!addresses.is_empty()).then_some((addresses, position, number)));
                    continue;
                };
                let message = format!("array {number} of {} {fault}", self.name(position));
                return Err(Error::new(kind, message).with_help(help));
            }
        }
        let Some([first, second]) = self.overlap(all, members) else { return Ok(()) };
        Err(Error::new(
            ErrorKind::Argument,
            format!("{first} overlaps {second}, and one of them is assigned"),
        )
        .with_help("list each array once, or pass a `copy()` of one"))
    }

    /// The names of two arrays that overlap, of which one is written and one is in a list.
    fn overlap(&self, all: &[Input<'_>], mut members: Vec<Member>) -> Option<[String; 2]> {
        let is_written = |position: usize| position >= self.inputs().len() || self.graph.assigns(position);
        let name = |(_, position, number): &Member| format!("array {number} of {}", self.name(*position));
        members.sort_unstable_by_key(|member| member.0.start);
        // Of the arrays that start earlier, those that reach furthest: among all, and among the written ones.
        let mut furthest: [Option<&Member>; 2] = [None; 2];
        for member in &members {
            let written = usize::from(is_written(member.1));
            if let Some(earlier) = furthest[1 - written].filter(|earlier| earlier.0.end > member.0.start) {
                return Some([name(earlier), name(member)]);
            }
            for own in &mut furthest[..=written] {
                *own = own.filter(|own| own.0.end > member.0.end).or(Some(member));
            }
        }
        all.iter().enumerate().find_map(|(position, input)| {
            let Input::Array { array, layout } = input else { return None };
            let overlaps = |&&(ref addresses, list, number): &&Member| {
                let distance = addresses.start.wrapping_sub(array.address()) as isize;
                (is_written(position) || is_written(list))
                    && all[list].arrays()[number].layout().is_ok_and(|own| layout.may_overlap(own, distance))
            };
            members.iter().find(overlaps).map(|member| [self.name(position), name(member)])
        })
    }
}

struct Table {
    /// The address and the length of each array that has elements.
    arrays: Vec<(usize, usize)>,
    size: usize,
    memory: Arc<Storage>,
}

/// The tables that were used lately, newest first. None changes once it is made, so a graph may keep one.
#[derive(Default)]
pub(crate) struct Tables(ArcSwap<Vec<Arc<Table>>>);

impl Tables {
    /// The memory on `device` that holds the table of each list among `inputs`, which have been checked.
    pub fn of(&self, device: &Device, inputs: &[Input<'_>]) -> Result<Vec<Arc<Storage>>> {
        let table = |input: &Input<'_>| match *input {
            Input::List { arrays, dtype, .. } => Some(self.get(device, arrays, dtype)),
            _ => None,
        };
        inputs.iter().filter_map(table).collect()
    }

    fn get(&self, device: &Device, arrays: &[&Array], dtype: DType) -> Result<Arc<Storage>> {
        let arrays = arrays.iter().map(|array| (array.address(), array.len())).filter(|&(_, len)| len > 0);
        let (arrays, size): (Vec<_>, _) = (arrays.collect(), dtype.size());
        let stream = |device: &Device| device.stream().map(Arc::as_ptr);
        let suits = |table: &&Arc<Table>| {
            table.size == size && table.arrays == arrays && stream(&table.memory.device) == stream(device)
        };
        if let Some(table) = self.0.load().iter().find(suits) {
            return Ok(table.memory.clone());
        }
        let memory = Arc::new(write_table(device, &arrays, size)?);
        let table = Arc::new(Table { arrays, size, memory: memory.clone() });
        self.0.rcu(|old| Vec::from_iter([&table].into_iter().chain(old.iter()).take(REMEMBERED).cloned()));
        Ok(memory)
    }
}

fn write_table(device: &Device, arrays: &[(usize, usize)], size: usize) -> Result<Storage> {
    let bytes = list::table_bytes(arrays.len());
    let table = |memory: &Storage| list::table(memory.address, arrays, size);
    match device.stream() {
        // The copy must stay out of the user's graph, and so cannot wait for a pooled span's earlier users.
        Some(stream) if stream.queue.foreign_capture()?.is_some() => {
            let (memory, aside) =
                (Storage::pooled(stream, stream.allocate(bytes)?, bytes), Queue::create(stream.gpu())?);
            stream.send_on(&aside, memory.address, &table(&memory))?;
            aside.finish().map(|()| memory)
        }
        stream => {
            let memory = Storage::allocate(device, bytes, false)?;
            match stream {
                Some(stream) => stream.send(memory.address, &table(&memory))?,
                None => memory.write_on_host(0, &table(&memory)),
            }
            Ok(memory)
        }
    }
}
