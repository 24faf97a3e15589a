//! Calls on candle's tensors: on a GPU with the feature `cuda`, and otherwise on the CPU.

use candle_core::{DType, Device, Result, Tensor, Var};
use gpu_fuse_candle::{define, fuse};

fn device() -> Device {
    Device::cuda_if_available(0).unwrap()
}

#[test]
fn views_are_read_where_they_lie() -> Result<()> {
    let x = Tensor::arange(0f32, 12.0, &device())?.reshape((3, 4))?.t()?.narrow(0, 1, 2)?;
    let (dims, dtype) = ([3usize, 2], DType::BF16);
    let (sums, above, kept, shaped) =
        fuse! { (sum(x, axis = 1), x > 5, filter(x, x > 5), reshape(x, dims) as dtype) }?;
    assert_eq!(sums.to_vec1::<f32>()?, [15.0, 18.0]);
    assert_eq!(above.to_vec2::<u8>()?, [[0, 0, 1], [0, 1, 1]]);
    assert_eq!(kept.to_vec1::<f32>()?, [9.0, 6.0, 10.0]);
    assert_eq!((shaped.dims(), shaped.dtype()), (&dims[..], dtype));
    Ok(())
}

define! {
    fn with_square(x) { (x, x * x) }
}

#[test]
fn gradients_reach_many_inputs_from_several_outputs() -> Result<()> {
    let [a, b, c, d, e, f] =
        [1f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(|value| Var::new(&[value], &device()).unwrap());
    let (product, _unused, sum, _position) = fuse! { (a * b * c * d * e, exp(f), a + 10 * f, argmax(a)) }?;
    let (_, square) = fuse! { with_square(sum) }?;
    let loss = (product + square)?;
    // The graph can be used again.
    for _ in 0..2 {
        let gradients = loss.backward()?;
        let found =
            [&a, &b, &c, &d, &e, &f].map(|own| gradients.get(own).unwrap().to_vec1::<f32>().unwrap()[0]);
        assert_eq!(found, [242.0, 60.0, 40.0, 30.0, 24.0, 1220.0]);
    }
    Ok(())
}

#[test]
fn a_step_assigns_its_variables() -> Result<()> {
    let mut w = Var::new(&[1f32, 2.0], &device())?;
    fuse! { w -= 0.25 * grad(sum(w * w), w); }?;
    assert_eq!(w.to_vec1::<f32>()?, [0.5, 1.0]);
    Ok(())
}

#[test]
fn mistakes_are_errors() -> Result<()> {
    let (w, mut y) = (Var::new(&[1f32, 2.0], &device())?, Tensor::new(&[1f32, 2.0], &device())?);
    let (view, index) = (y.narrow(0, 0, 1)?, Tensor::new(&[2u32], &device())?);
    for (result, words) in [
        (fuse! { y += w; }, "`w` needs a gradient"),
        (fuse! { y += view; }, "shares its storage"),
        (fuse! { sum(index) }.map(drop), "u64, which candle lacks"),
        (fuse! { take(y, index) }.map(drop), "out of range"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(y.to_vec1::<f32>()?, [1.0, 2.0]);
    Ok(())
}
