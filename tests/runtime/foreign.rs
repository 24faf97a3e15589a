//! Arrays over someone else's memory: their gaps, and `bool`s of any byte.

use std::collections::BTreeSet;

use gpu_fuse::{Array, DType, Device, ErrorKind, Result};

use crate::{device, one, program, refused};

/// The elements of `view` as a foreign array of `dtype`, which has the same size.
fn foreign(view: &Array, dtype: DType) -> Result<Array> {
    let (pointer, owner) = (view.as_ptr()?, Box::new(view.clone()));
    // SAFETY: the owner keeps the memory, and all its use is on one stream.
    unsafe {
        Array::from_raw_parts(view.device(), pointer, dtype, view.shape(), view.strides(), owner, false)
    }
}

#[test]
fn a_view_reaches_the_elements_and_never_the_gaps() -> Result<()> {
    let (memory, mut rng) =
        (Device::cpu().upload(&(0..200).collect::<Vec<_>>())?, fastrand::Rng::with_seed(3));
    let random_view = |rng: &mut fastrand::Rng, x: &Array, span| {
        let shape: Vec<_> = (0..rng.usize(1..4)).map(|_| rng.usize(1..5)).collect();
        let strides: Vec<_> =
            shape.iter().map(|_| rng.choice([-6, -2, 0, 1, 2, 3, 6, 12]).unwrap()).collect();
        x.as_strided(&shape, &strides, rng.usize(..span)).ok()
    };
    let mut accepted = 0;
    for _ in 0..400 {
        let Some(view) = random_view(&mut rng, &memory, 200) else { continue };
        let (lent, own) = (foreign(&view, DType::I32)?, BTreeSet::from_iter(view.to_vec::<i32>()?));
        for inner in (0..30).filter_map(|_| random_view(&mut rng, &lent, 20)) {
            assert!(inner.to_vec::<i32>()?.iter().all(|at| own.contains(at)), "{:?}", inner.spec());
            accepted += 1;
        }
    }
    assert!(accepted > 300, "{accepted}");
    Ok(())
}

#[test]
fn views_of_a_strided_array_that_keep_to_its_elements_are_allowed() -> Result<()> {
    let grid = device().upload_shaped(&(0..24).collect::<Vec<_>>(), &[3, 8])?;
    let x = foreign(&grid.slice(1, ..6)?.slice_by(1, .., 2)?, DType::I32)?;
    assert_eq!(x.as_strided(&[3], &[10], 0)?.to_vec::<i32>()?, [0, 10, 20]);
    assert_eq!(x.as_strided(&[3], &[6], 4)?.to_vec::<i32>()?, [4, 10, 16]);
    assert_eq!(x.as_strided(&[2, 2], &[2, 2], 8)?.to_vec::<i32>()?, [8, 10, 10, 12]);
    for (shape, strides, offset) in [([2], [1], 0), ([4], [2], 0), ([1], [1], 7)] {
        refused(x.index(0, 0)?.as_strided(&shape, &strides, offset), ErrorKind::Shape, "own elements");
    }
    let many_axes = foreign(&grid.slice_by(1, .., 4)?.reshape(&[3, 1, 1, 1, 1, 1, 1, 1, 1, 2])?, DType::I32)?;
    assert_eq!(many_axes.to_vec::<i32>()?, [0, 4, 8, 12, 16, 20]);
    Ok(())
}

#[test]
#[cfg(unix)]
fn reading_a_strided_array_does_not_touch_its_gaps() -> Result<()> {
    use rustix::mm::{MprotectFlags, mprotect};
    /// A multiple of every system's page size.
    const PAGE: usize = 64 << 10;
    let mut memory = memmap2::MmapMut::map_anon(3 * PAGE).unwrap();
    (memory[0], memory[2 * PAGE]) = (7, 9);
    let start = memory.as_mut_ptr();
    // SAFETY: the middle page is ours, and holds no element. The array owns the mapping.
    let x = unsafe {
        mprotect(start.add(PAGE).cast(), PAGE, MprotectFlags::empty()).unwrap();
        Array::from_raw_parts(
            &Device::cpu(),
            start,
            DType::U8,
            &[2],
            &[2 * PAGE as isize],
            Box::new(memory),
            true,
        )?
    };
    assert_eq!(
        (x.to_vec::<u8>()?, x.flip(0)?.to_bytes()?, x.to_string()),
        (vec![7, 9], vec![9, 7], "[7, 9]".into())
    );
    Ok(())
}

#[test]
fn any_byte_but_zero_is_true() -> Result<()> {
    let device = device();
    let bytes: Vec<u8> = (0..9000).map(|k| [0, 255, 2, 1, 128][k % 5]).collect();
    let truths: Vec<u8> = bytes.iter().map(|&byte| byte.min(1)).collect();
    let mask = foreign(&device.upload(&bytes)?, DType::Bool)?;
    assert_eq!(mask.to_bytes()?, truths);
    assert_eq!(mask.slice(0, ..3)?.flip(0)?.to_vec::<bool>()?, [true, true, false]);
    assert_eq!(one(&program("sum(m)"), &[(&mask).into()])?.item::<i64>()?, 7200);

    let mut assigned = device.zeros(DType::Bool, &[9000])?;
    assigned.copy_from(&mask)?;
    for copy in [assigned, mask.copy()?, device.upload_bytes(DType::Bool, &bytes, &[9000])?] {
        assert_eq!(foreign(&copy, DType::U8)?.to_vec::<u8>()?, truths);
    }
    Ok(())
}
