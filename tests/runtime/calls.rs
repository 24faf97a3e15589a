//! Arguments, outputs, and what a program remembers between calls.

use gpu_fuse::{DType, Device, ErrorKind, Result};

use crate::{device, gpu, one, program, refused};

#[test]
fn arguments_are_checked_by_name_and_count() -> Result<()> {
    let (x, scale) = (device().upload(&[1, 2])?, program("x * k"));
    assert_eq!(scale.run(&[("k", 3.into()), ("x", (&x).into())])?[0].to_vec::<i32>()?, [3, 6]);
    refused(scale.run(&[("x", (&x).into())]), ErrorKind::Argument, "`k` is not given");
    refused(scale.run(&[("z", 1.into())]), ErrorKind::Argument, "inputs are `x`, `k`");
    refused(scale.run(&[("k", 1.into()), ("k", 1.into())]), ErrorKind::Argument, "twice");
    refused(scale.call(&[]), ErrorKind::Argument, "takes 2 arguments, not 0");
    refused(scale.call_fixed::<2>(&[(&x).into(), 1.into()]), ErrorKind::Argument, "1 output, not 2");
    refused(scale.call(&[(&x).into(), i64::MAX.into()]), ErrorKind::Type, "does not fit");
    Ok(())
}

#[test]
fn a_warm_call_plans_nothing_whatever_its_scalars() -> Result<()> {
    let (device, scale) = (device(), program("sum(x * k)"));
    let x = device.upload(&[1.0f32; 64])?;
    let views = [x.clone(), x.slice(0, ..32)?, x.slice(0, 1..33)?, x.slice_by(0, .., 2)?];
    for k in 0..5 {
        for view in &views {
            let total: f32 = one(&scale, &[view.into(), f64::from(k).into()])?.item()?;
            assert_eq!(total, (k * view.len() as i32) as f32);
        }
    }
    assert_eq!((device.stats().plans, device.stats().launches), (4, 20));
    Ok(())
}

#[test]
fn a_scalar_that_sets_a_shape_gets_its_own_plan() -> Result<()> {
    let (device, count) = (device(), program("sum(arange(n))"));
    for n in (1..300i64).chain([299, 1]) {
        assert_eq!(count.call_on(&device, &[n.into()])?[0].item::<i64>()?, n * (n - 1) / 2);
    }
    assert_eq!(device.stats().plans, 300, "the newest is remembered and the oldest is not");
    assert_eq!(*one(&count, &[3.into()])?.device(), Device::auto()?);
    Ok(())
}

#[test]
fn assignment_needs_a_mutable_array_that_overlaps_nothing() -> Result<()> {
    let (matrix, add) = (device().upload_shaped(&[1, 2, 3, 4], &[2, 2])?, program("y += x;"));
    let (mut left, right) = (matrix.index(1, 0)?, matrix.index(1, 1)?);
    add.run(&[("y", (&mut left).into()), ("x", (&right).into())])?;
    assert_eq!(matrix.to_vec::<i32>()?, [3, 2, 7, 4]);

    let kind = ErrorKind::Argument;
    refused(add.run(&[("y", (&left).into()), ("x", 1.into())]), kind, "pass `&mut array`");
    refused(add.run(&[("y", 1.into()), ("x", 1.into())]), kind, "is a scalar");
    refused(
        add.run(&[("y", (&mut left).into()), ("x", (&matrix.index(0, 0)?).into())]),
        kind,
        "overlaps `x`",
    );
    let mut repeated = left.broadcast_to(&[3, 2])?;
    refused(add.run(&[("y", (&mut repeated).into()), ("x", 1.into())]), kind, "overlap one another");
    assert_eq!(matrix.to_vec::<i32>()?, [3, 2, 7, 4]);
    Ok(())
}

#[test]
fn results_can_go_to_existing_arrays() -> Result<()> {
    let (device, both) = (device(), program("(x * 2, max(x))"));
    let (x, wide) = (device.upload(&[1, 5])?, device.zeros(DType::I32, &[4])?);
    let (mut doubled, mut most) = (device.zeros(DType::I32, &[2])?, device.zeros(DType::I32, &[])?);
    both.call_into(&[(&x).into()], &mut [&mut doubled, &mut most])?;
    assert_eq!((doubled.to_vec::<i32>()?, most.item::<i32>()?), (vec![2, 10], 5));

    let mut into = |mut first| both.call_into(&[(&x).into()], &mut [&mut first, &mut most]);
    refused(into(wide.clone()), ErrorKind::Shape, "output 0 is i32[2], but the array for it is i32[4]");
    refused(into(wide.slice_by(0, .., 2)?), ErrorKind::Argument, "not contiguous");
    refused(into(x.clone()), ErrorKind::Argument, "output 0 is assigned, but overlaps `x`");
    Ok(())
}

#[test]
fn copies_reach_dense_and_strided_arrays() -> Result<()> {
    let device = device();
    let (mut y, x) = (device.zeros(DType::I32, &[4])?, device.upload(&[1, 2, 3, 4])?);
    y.copy_from(&x)?;
    y.slice_by(0, .., 2)?.upload_from(&[7, 8])?;
    assert_eq!(y.to_device(&Device::cpu())?.to_vec::<i32>()?, [7, 2, 8, 4]);
    Ok(())
}

#[test]
fn a_filtered_length_stays_on_the_device_until_it_is_asked_for() -> Result<()> {
    let (device, positive) = (device(), program("filter(x, x > 0)"));
    let x = device.upload(&[3, -1, 4, -1, 5])?;
    let copies = device.stats().copies;
    let kept = one(&positive, &[(&x).into()])?;
    assert_eq!(device.stats().copies, copies);
    assert_eq!(one(&program("sum(x)"), &[(&kept).into()])?.item::<i64>()?, 12);
    assert_eq!((kept.shape(), kept.flip(0)?.to_vec::<i32>()?), (&[3][..], vec![5, 4, 3]));
    refused(positive.call_into(&[(&x).into()], &mut [&mut x.copy()?]), ErrorKind::Argument, "filtered");
    Ok(())
}

#[test]
fn scalars_that_are_read_come_with_no_copy_and_can_still_be_used() -> Result<()> {
    let (device, total, scale) = (device(), program("sum(x * k)"), program("x * s"));
    let x = device.upload(&[1.0f32; 100_000])?;
    assert_eq!(one(&total, &[(&x).into(), 0.into()])?.item::<f32>()?, 0.0);
    let copies = device.stats().copies;
    for k in 1..20 {
        assert_eq!(one(&total, &[(&x).into(), k.into()])?.item::<f32>()?, 1e5 * k as f32);
    }
    assert_eq!(device.stats().copies, copies);
    let s = one(&total, &[(&x).into(), 3.into()])?;
    assert_eq!(one(&scale, &[(&x).into(), (&s).into()])?.index(0, -1)?.item::<f32>()?, 3e5);
    assert_eq!(s.item::<f32>()?, 3e5);
    Ok(())
}

#[test]
fn arrays_on_different_devices_are_refused() -> Result<()> {
    let Some(gpu) = gpu("arrays_on_different_devices_are_refused") else { return Ok(()) };
    let (a, b) = (gpu.upload(&[1])?, Device::cpu().upload(&[2])?);
    refused(program("a + b").call(&[(&a).into(), (&b).into()]), ErrorKind::Argument, "`b` is on cpu");
    Ok(())
}
