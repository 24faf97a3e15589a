//! The memory of a filter's result, and calls in memory that the caller has allocated.

use gpu_fuse::{Array, DType, Device, ErrorKind, Result};

use crate::{device, one, program, refused};

const LEN: i32 = 1 << 16;

fn counting(device: &Device) -> Result<Array> {
    device.upload(&(0..LEN).collect::<Vec<_>>())
}

#[test]
fn no_view_reaches_past_the_last_element() -> Result<()> {
    let (x, below) = (counting(&device())?, program("filter(x, x < k)"));
    for kept in [0, 3, LEN - 1] {
        let (result, len) = (one(&below, &[(&x).into(), kept.into()])?, kept as usize);
        for array in [result.clone(), result.flip(0)?, result.slice(0, ..1)?] {
            refused(array.as_strided(&[len + 1], &[1], 0), ErrorKind::Shape, "leaves");
            refused(array.as_strided(&[], &[], len), ErrorKind::Shape, "leaves");
            assert!(array.as_strided(&[len], &[1], 0)?.to_vec::<i32>()?.into_iter().eq(0..kept));
        }
    }
    Ok(())
}

#[test]
fn clones_of_a_result_that_has_shrunk_still_share_its_elements() -> Result<()> {
    let device = device();
    let mut result = one(&program("filter(x, x < 3)"), &[(&counting(&device)?).into()])?;
    let elsewhere = result.to_device(&device.new_stream()?)?;
    assert_eq!(elsewhere.shape(), [3]);
    program("y += 10;").call(&[(&mut result).into()])?;
    assert_eq!(elsewhere.to_vec::<i32>()?, [10, 11, 12]);
    refused(result.as_strided(&[4], &[1], 0), ErrorKind::Shape, "leaves the 3 elements");
    Ok(())
}

#[test]
fn an_address_that_was_given_out_before_the_length_was_known_stays_valid() -> Result<()> {
    let result = one(&program("filter(x, x < 3)"), &[(&counting(&device())?).into()])?;
    let address = result.as_ptr()?;
    assert_eq!((result.to_vec::<i32>()?, result.as_ptr()?), (vec![0, 1, 2], address));
    refused(result.as_strided(&[4], &[1], 0), ErrorKind::Shape, "leaves");
    Ok(())
}

#[test]
fn a_caller_may_allocate_filtered_outputs_and_scratch() -> Result<()> {
    let device = device();
    let (x, three) =
        (counting(&device)?, program("(filter(x, x < 3), max(cumsum(flip(cumsum(x)))), filter(x, x > 0))"));
    let args = [(&x).into()];
    assert!(three.ready_outline(&device, &args).is_none());
    three.outline(&device, &args)?;
    let outline = three.ready_outline(&device, &args).unwrap();
    let mut outputs =
        outline.outputs().map(|(dtype, shape)| device.zeros(dtype, shape)).collect::<Result<Vec<_>>>()?;
    let mut call = |program: &gpu_fuse::Program, mut scratch: Array| {
        program.call_outlined(
            &outline,
            &args,
            &mut outputs.iter_mut().collect::<Vec<_>>(),
            Some(&mut scratch),
        )
    };
    refused(call(&three, x.clone()), ErrorKind::Argument, "the scratch memory is assigned, but overlaps `x`");
    let scratch = device.zeros(DType::U8, &[outline.scratch_bytes() + 2])?;
    refused(call(&three, scratch.flip(0)?), ErrorKind::Argument, "contiguous bytes");
    refused(call(&three.unfused(), scratch.clone()), ErrorKind::Argument, "another program's");
    let kept: Vec<_> =
        call(&three, scratch)?.iter().map(|kept| (kept.output, kept.len, kept.is_worth_shrinking)).collect();
    assert_eq!(kept, [(0, 3, true), (2, LEN as usize - 1, false)]);
    assert_eq!(outputs[0].slice(0, ..3)?.to_vec::<i32>()?, [0, 1, 2]);
    assert_eq!(outputs[1].item::<i64>()?, (0..i64::from(LEN)).map(|k| k * (k + 1) / 2).sum());
    assert_eq!(outputs[2].index(0, -2)?.item::<i32>()?, LEN - 1);
    Ok(())
}
