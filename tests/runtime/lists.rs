//! Lists of arrays as arguments. The oracle checks their values in tests/trust; these are their rules.

use gpu_fuse::{Arch, Array, AsArg, DType, Device, ErrorKind, Result, fuse, program};

fn arrays(device: &Device, lengths: impl IntoIterator<Item = usize>, value: f32) -> Vec<Array> {
    lengths.into_iter().map(|len| device.upload(&vec![value; len]).unwrap()).collect()
}

fn joined(arrays: &[Array]) -> Vec<f32> {
    arrays.iter().flat_map(|array| array.to_vec::<f32>().unwrap()).collect()
}

#[test]
fn a_list_is_read_and_assigned_as_its_concatenation() -> Result<()> {
    let device = Device::auto()?;
    let mut params =
        vec![device.upload_shaped(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?, device.upload(&[5.0f32])?];
    let grads =
        [device.upload(&[0.0f32, 3.0])?, device.upload::<f32>(&[])?, device.upload(&[0.0f32, 0.0, 4.0])?];
    fuse! { params -= 5 * grads / norm(grads); }?;
    assert_eq!((params[0].shape(), joined(&params)), (&[2, 2][..], vec![1.0, -1.0, 3.0, 4.0, 1.0]));

    let [a, b] = &mut params[..] else { unreachable!() };
    let (mut swapped, borrowed) = ([b, a], Vec::from_iter(&grads));
    fuse! { swapped = flip(swapped) + borrowed; }?;
    assert_eq!(joined(&params), [6.0, -1.0, 1.0, 5.0, 4.0]);

    let none: &[Array] = &[];
    assert_eq!(fuse! { sum(none) }?.item::<f32>()?, 0.0);
    Ok(())
}

#[test]
fn one_kernel_serves_every_way_to_cut_a_list() -> Result<()> {
    let device = Device::auto()?;
    let cuts = [vec![1 << 16], vec![64; 1024], [vec![1; 1000], vec![(1 << 16) - 1000]].concat()];
    let mut sources = Vec::new();
    for lengths in cuts {
        let mut x = arrays(&device, lengths, 1.0);
        sources.push(program! { x += arange(size(x)); }?.cuda_source(&[x.as_arg().spec()], Arch::default())?);
        fuse! { x += arange(size(x)); }?;
        assert!(joined(&x).into_iter().eq((1..=1 << 16).map(|n| n as f32)));
    }
    assert!(sources.iter().all(|source| *source == sources[0]));
    Ok(())
}

#[test]
fn a_graph_keeps_its_lists() -> Result<()> {
    let device = Device::auto()?;
    let double = |x: &mut [Array]| fuse! { x *= 2; };
    let mut first = arrays(&device, [3, 5], 1.0);
    let (replay, ()) = device.capture(|| double(&mut first))?;
    // More lists than a program keeps tables for.
    let mut others: Vec<_> = (0..100).map(|_| arrays(&device, [4, 4], 1.0)).collect();
    others.iter_mut().try_for_each(|other| double(other))?;
    replay.launch()?;
    assert_eq!(joined(&first), [4.0; 8]);
    assert_eq!(joined(&others.concat()), [2.0; 800]);
    Ok(())
}

#[test]
fn a_bad_list_is_refused_and_left_as_it_was() -> Result<()> {
    let device = Device::auto()?;
    let (x, square) = (device.upload(&[1.0f32; 4])?, device.zeros(DType::F32, &[2, 2])?);
    let (head, columns) = (x.as_strided(&[2], &[1], 0)?, square.as_strided(&[2, 2], &[1, 2], 0)?);
    let refusal = |mut list: Vec<Array>, other: &dyn AsArg| {
        let error = fuse! { list += sum(other); }.unwrap_err();
        (error.kind(), error.message().to_owned())
    };
    let overlap = |names| (ErrorKind::Argument, format!("{names}, and one of them is assigned"));
    assert_eq!(
        refusal(vec![x.clone(), device.upload(&[1])?], &1),
        (ErrorKind::Type, "array 1 of `list` is i32, but the first is f32".into())
    );
    assert_eq!(refusal(vec![x.clone(), columns], &1).1, "array 1 of `list` is not contiguous");
    assert_eq!(refusal(arrays(&device, [1; 1025], 0.0), &1).0, ErrorKind::Limit);
    let tail = x.as_strided(&[3], &[1], 1)?;
    assert_eq!(
        refusal(vec![head.clone(), tail.clone()], &1),
        overlap("array 0 of `list` overlaps array 1 of `list`")
    );
    assert_eq!(refusal(vec![tail], &[&square, &x]), overlap("array 1 of `other` overlaps array 0 of `list`"));
    assert_eq!(
        refusal(vec![square.clone(), x.clone()], &head),
        overlap("`other` overlaps array 1 of `list`")
    );

    let (twice, mut target) = ([&x, &x], head);
    assert_eq!(fuse! { sum(twice) }?.item::<f32>()?, 8.0);
    assert_eq!(fuse! { target += sum(twice); }.unwrap_err().kind(), ErrorKind::Argument);
    let read_only = program! { twice += 1; }?.call(&[twice.as_arg()]).unwrap_err();
    assert!(read_only.message().contains("passed to be read"), "{read_only}");
    assert_eq!(x.to_vec::<f32>()?, [1.0; 4]);
    Ok(())
}
