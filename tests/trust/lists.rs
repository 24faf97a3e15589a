//! Lists of arrays, through every kind of load and store, and how the back ends under test are given one.

use std::ops::Range;

use gpu_fuse::{Array, Device, Result};
use gpu_fuse_core::list;

use crate::backend::Backend;
use crate::oracle::check_line;
use crate::tensor::Strided;
use crate::tools::check_each;

#[test]
fn a_list_is_its_concatenation() {
    let lines = [
        "m = 0.5 * m + g; p -= m * rate; @ p=f32[9001]:list=7 m=bf16[9001]:list=300 g=f32[9001]:list=1 rate=0.25",
        "g *= 2 / max(g); sum(g) @ g=f64[70000]:small:list=1024",
        "x += flip(x); (x[1..;3], take(x, i), cumsum(x), filter(x, m)) @ x=i16[5000]:list=40 m=bool[5000]:list=9 i=i32[700]:around=5000",
        "let a = reshape(x, [96, 80]); (transpose(a), sum(a, axis = 0), max(a, axis = 1)) @ x=u8[7680]:wild:list=20",
        "x = reshape(matmul(reshape(a, [40, 64]), reshape(x, [64, 64])), [-1])[..1] + x; @ a=f32[2560]:small:list=9 x=f32[4096]:small:list=5",
        "x[i] += v; for _ in 0..n { y = 0.5 * (y + flip(y)); } sort(x) @ x=i32[900]:list=6 i=i64[50]:around=900 v=i32[50] y=f32[700]:list=3 n=2",
        "mean(abs(take(x, i)[.., None] - y), axis = 0) @ x=i64[2]:list=2 i=i64[2]:around=2 y=f32[2]:small",
        "min(sum(abs(reshape(a, [260, 1, 24]) - reshape(b, [256, 24])), axis = -1), axis = 1) @ a=f32[6240]:small:list=9 b=f32[6144]:small:list=50",
    ];
    check_each(&lines, |line| check_line(line, &Backend::all(0)));
}

/// The lengths of `count` arrays with `len` elements in all. They are empty, tiny and long, and some are aligned.
pub fn cut(len: usize, count: usize) -> Vec<usize> {
    let mut rng = fastrand::Rng::with_seed((len + count) as u64);
    let mut end = || (rng.f64().powi(3) * len as f64) as usize & if rng.bool() { !15 } else { !0 };
    let mut ends: Vec<_> = (1..count).map(|_| end()).chain([0, len]).collect();
    ends.sort_unstable();
    ends.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

impl Strided {
    /// If it stands for a list, the bytes of each array.
    fn members(&self) -> Option<Vec<&[u8]>> {
        let mut rest = &self.memory[..];
        let member =
            |len: &usize| rest.split_off(..len * self.spec.dtype.size()).expect("the lengths add up");
        Some(self.list.as_ref()?.iter().map(member).collect())
    }

    /// If it stands for a list, its arrays. Every third is misaligned.
    pub fn upload_list(&self, device: &Device) -> Option<Result<Vec<Array>>> {
        let (dtype, size) = (self.spec.dtype, self.spec.dtype.size());
        let upload = |(number, bytes): (usize, &[u8])| {
            let (skip, len) = (usize::from(number % 3 == 2), bytes.len() / size);
            let memory =
                device.upload_bytes(dtype, &[&vec![0; skip * size], bytes].concat(), &[skip + len])?;
            memory.as_strided(&[len], &[1], skip)
        };
        Some(self.members()?.into_iter().enumerate().map(upload).collect())
    }
}

/// A list in one region of the emulator: its table, then its arrays from last to first, with gaps between them.
pub struct Packed {
    pub bytes: Vec<u8>,
    arrays: Vec<Range<usize>>,
}

impl Packed {
    pub fn of(array: &Strided) -> Option<Packed> {
        let members: Vec<_> = array.members()?.into_iter().filter(|bytes| !bytes.is_empty()).collect();
        let (size, mut arrays) = (array.spec.dtype.size(), Vec::new());
        let mut bytes = vec![0; list::table_bytes(members.len())];
        for (number, member) in members.iter().enumerate().rev() {
            bytes.resize((bytes.len() + 1).next_multiple_of(16) + usize::from(number % 3 == 2) * size, 0x7b);
            arrays.insert(0, bytes.len()..bytes.len() + member.len());
            bytes.extend(*member);
        }
        let table =
            list::table(0, &Vec::from_iter(arrays.iter().map(|own| (own.start, own.len() / size))), size);
        bytes[..table.len()].copy_from_slice(&table);
        Some(Packed { bytes, arrays })
    }

    /// The list's elements in `after`, where an assignment must have left all else alone.
    pub fn unpack(mut self, after: &[u8]) -> Result<Vec<u8>, String> {
        self.arrays.iter().for_each(|own| self.bytes[own.clone()].copy_from_slice(&after[own.clone()]));
        if self.bytes != after {
            return Err("an assignment wrote between the arrays of a list".into());
        }
        Ok(self.arrays.into_iter().flat_map(|own| after[own].iter().copied()).collect())
    }
}
