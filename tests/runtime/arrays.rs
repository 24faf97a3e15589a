//! Making, viewing, reading and printing arrays.

use std::collections::BTreeSet;

use gpu_fuse::{Array, DType, Device, Element, ErrorKind, F8E4M3, F8E5M2, Result, bf16, f16};

use crate::{device, program, refused};

fn counting(device: &Device, shape: &[usize]) -> Array {
    let values: Vec<i32> = (0..shape.iter().product::<usize>() as i32).collect();
    device.upload_shaped(&values, shape).unwrap()
}

#[test]
fn every_element_type_comes_back() -> Result<()> {
    fn check<T: Element + PartialEq + std::fmt::Debug>(values: [T; 2], text: &str) -> Result<()> {
        let array = device().upload(&values)?;
        assert_eq!((array.dtype(), array.to_vec::<T>()?), (T::DTYPE, values.to_vec()));
        assert_eq!(array.index(0, -1)?.item::<T>()?, values[1]);
        assert_eq!(array.to_string(), text);
        Ok(())
    }
    check([true, false], "[true, false]")?;
    check([i8::MIN, 1], "[-128, 1]")?;
    check([u16::MAX, 1], "[65535, 1]")?;
    check([u64::MAX, 1], "[18446744073709551615, 1]")?;
    check([1.5, -2.0].map(f16::from_f32), "[1.5, -2.0]")?;
    check([1.5, -2.0].map(bf16::from_f32), "[1.5, -2.0]")?;
    check([1.5, -2.0].map(F8E4M3::from_f32), "[1.5, -2.0]")?;
    check([1.5, -2.0].map(F8E5M2::from_f32), "[1.5, -2.0]")?;
    check([0.1f32, f32::INFINITY], "[0.1, inf]")?;
    check([0.1f64, 1e300], "[0.1, 1e300]")
}

#[test]
fn transfers_of_every_size_come_back() -> Result<()> {
    let device = device();
    for len in [0, 1, 16 << 10, (16 << 10) + 1, 2 << 20, (7 << 20) + 3] {
        let mut pinned = device.pinned::<u32>(len)?;
        let values: Vec<u32> = (0..len as u32).collect();
        let mut array = device.upload(&values)?;
        array.download_into(&mut pinned)?;
        assert!(*pinned == values, "{len}");
        pinned.fill(7);
        array.upload_from(&pinned)?;
        pinned.fill(8);
        assert!(array.to_vec::<u32>()? == vec![7; len], "{len}");
        drop(array);
        assert!(device.zeros(DType::U32, &[len])?.to_vec::<u32>()? == vec![0; len], "{len}");
    }
    Ok(())
}

#[test]
#[allow(clippy::reversed_empty_ranges, reason = "a negative bound counts from the end")]
fn views_agree_with_numpy() -> Result<()> {
    let x = counting(&device(), &[3, 4]);
    let cases: [(Array, &[usize], &[i32]); 10] = [
        (x.slice(1, 1..-1)?, &[3, 2], &[1, 2, 5, 6, 9, 10]),
        (x.slice(0, -100..=0)?, &[1, 4], &[0, 1, 2, 3]),
        (x.slice(0, 7..)?, &[0, 4], &[]),
        (x.slice_by(-1, .., 3)?, &[3, 2], &[0, 3, 4, 7, 8, 11]),
        (x.slice_by(-1, 1.., usize::MAX)?, &[3, 1], &[1, 5, 9]),
        (x.transpose()?.index(0, 2)?, &[3], &[2, 6, 10]),
        (x.flip(0)?.flip(1)?.slice(0, ..1)?, &[1, 4], &[11, 10, 9, 8]),
        (x.index(1, 0)?.new_axis(-1)?.broadcast_to(&[1, 3, 2])?, &[1, 3, 2], &[0, 0, 4, 4, 8, 8]),
        (x.slice_by(1, .., 2)?.reshape(&[2, 1, 3])?, &[2, 1, 3], &[0, 2, 4, 6, 8, 10]),
        (x.as_strided(&[2, 2], &[-1, 5], 1)?, &[2, 2], &[1, 6, 0, 5]),
    ];
    for (view, shape, values) in cases {
        assert_eq!((view.shape(), &view.to_vec::<i32>()?[..]), (shape, values));
        assert_eq!(view.copy()?.to_vec::<i32>()?, values);
    }
    let column = counting(&device(), &[4, 1 << 18]).index(1, 5)?;
    assert_eq!(column.to_vec::<i32>()?, [0, 1, 2, 3].map(|row| (row << 18) + 5));
    Ok(())
}

fn random_view(rng: &mut fastrand::Rng, x: &Array) -> Option<Array> {
    let shape: Vec<_> = (0..rng.usize(1..4)).map(|_| rng.usize(1..5)).collect();
    let strides: Vec<_> = shape.iter().map(|_| rng.choice([-4, -1, 0, 1, 2, 3, 4, 8, 12]).unwrap()).collect();
    x.as_strided(&shape, &strides, rng.usize(..x.len())).ok()
}

#[test]
fn a_reshaped_view_keeps_its_elements() -> Result<()> {
    let (x, mut rng, mut strided) = (counting(&Device::cpu(), &[48]), fastrand::Rng::with_seed(1), 0);
    for _ in 0..3000 {
        let Some(view) = random_view(&mut rng, &x) else { continue };
        let first = rng.choice((1..=view.len()).filter(|n| view.len() % n == 0).collect::<Vec<_>>()).unwrap();
        if let Ok(reshaped) = view.reshape(&[first, view.len() / first]) {
            assert_eq!(reshaped.to_vec::<i32>()?, view.to_vec::<i32>()?);
            strided += usize::from(!view.is_contiguous());
        }
    }
    assert!(strided > 300, "{strided}");
    Ok(())
}

#[test]
fn an_assignment_is_accepted_only_where_nothing_overlaps() -> Result<()> {
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(2), 0);
    let assign = program("y = sum(x) as i32;");
    for _ in 0..2000 {
        let memory = counting(&Device::cpu(), &[48]);
        let (Some(mut y), Some(x)) = (random_view(&mut rng, &memory), random_view(&mut rng, &memory)) else {
            continue;
        };
        let written = BTreeSet::from_iter(y.to_vec::<i32>()?);
        let clear = written.len() == y.len() && x.to_vec::<i32>()?.iter().all(|at| !written.contains(at));
        match assign.run(&[("y", (&mut y).into()), ("x", (&x).into())]) {
            Ok(_) => assert!(clear, "{:?} and {:?}", y.spec(), x.spec()),
            error => {
                refused(error, ErrorKind::Argument, "overlap");
                continue;
            }
        }
        accepted += 1;
    }
    assert!(accepted > 100, "{accepted}");
    Ok(())
}

#[test]
fn bad_shapes_are_errors() {
    use ErrorKind::{Limit, OutOfMemory, Shape, Type};
    let device = device();
    let x = counting(&device, &[3, 4]);
    refused(device.zeros(DType::F32, &[usize::MAX]), Limit, "too large");
    refused(device.zeros(DType::F32, &[0, 1 << 40, 1 << 40]), Limit, "too large");
    refused(device.zeros(DType::F32, &[1; 65]), Limit, "at most 64 axes");
    refused(device.zeros(DType::F32, &[1 << 50]), OutOfMemory, "out of memory");
    refused(device.upload_shaped(&[1, 2, 3], &[2, 2]), Shape, "4 elements, but the slice has 3");
    refused(device.upload_bytes(DType::F32, &[0; 5], &[1]), Shape, "takes 4 bytes, not 5");
    refused(x.to_vec::<f32>(), Type, "holds i32, not f32");
    refused(x.item::<i32>(), Shape, "[3, 4]");
    refused(x.as_strided(&[13], &[1], 0), Shape, "leaves the 12 elements");
    refused(x.as_strided(&[2], &[-1], 0), Shape, "leaves");
    refused(x.as_strided(&[1], &[1], usize::MAX), Shape, "leaves");
    refused(x.as_strided(&[2], &[isize::MIN], 0), Limit, "too large");
    refused(x.as_strided(&[2], &[], 0), Shape, "needs 1 strides");
    refused(x.slice(isize::MIN, ..), Shape, "out of range for 2 axes");
    refused(x.slice_by(0, .., 0), Shape, "step cannot be 0");
    refused(x.index(0, 3), Shape, "index 3 is out of range");
    refused(x.permute(&[0, 0]), Shape, "each axis");
    refused(x.broadcast_to(&[3, 5]), Shape, "cannot broadcast [3, 4] to [3, 5]");
    refused(x.reshape(&[5]), Shape, "sizes differ");
    refused(x.transpose().unwrap().reshape(&[12]), Shape, "contiguous()");
    refused(x.broadcast_to(&[1 << 50, 3, 4]).unwrap().to_vec::<i32>(), OutOfMemory, "out of memory");
    refused("gpu".parse::<Device>(), ErrorKind::Argument, "`cuda:N`");
}

#[test]
fn arrays_print_their_corners() -> Result<()> {
    let device = device();
    assert_eq!(
        counting(&device, &[2, 6]).to_string(),
        "[[ 0,  1,  2,  3,  4,  5],\n [ 6,  7,  8,  9, 10, 11]]"
    );
    assert_eq!(counting(&device, &[2000]).to_string(), "[0, 1, 2, ..., 1997, 1998, 1999]");
    assert_eq!(counting(&device, &[0, 3]).to_string(), "[]");
    let scalar = device.upload_shaped(&[0.25f32], &[])?;
    assert_eq!(format!("{scalar:.1?}"), format!("f32[] on {device:?}: 0.2"));
    assert!(scalar.broadcast_to(&[2; 40])?.to_string().len() < 1 << 20);
    Ok(())
}

#[test]
fn foreign_memory_is_used_in_place_and_its_owner_is_dropped() -> Result<()> {
    let (device, token) = (device(), std::sync::Arc::new(()));
    let memory = counting(&device, &[4]);
    let last = memory.index(0, 3)?.as_ptr()?;
    let wrap = |read_only| {
        let owner = Box::new((memory.clone(), token.clone()));
        // SAFETY: the owner keeps the four elements, and all their use is on one stream.
        unsafe { Array::from_raw_parts(&device, last, DType::I32, &[4], &[-1], owner, read_only) }
    };
    let (mut reversed, mut fixed, add) = (wrap(false)?, wrap(true)?, program("y += arange(4) as i32;"));
    add.call(&[(&mut reversed).into()])?;
    assert_eq!(memory.to_vec::<i32>()?, [3; 4]);
    refused(add.call(&[(&mut fixed).into()]), ErrorKind::Argument, "read-only");
    refused(fixed.upload_from(&[0; 4]), ErrorKind::Argument, "read-only");
    drop((reversed, fixed));
    assert_eq!(std::sync::Arc::strong_count(&token), 1);
    Ok(())
}
