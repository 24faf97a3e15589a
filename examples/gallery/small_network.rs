//! A network with one hidden layer learns to tell three spirals apart. A whole step of training, with the forward
//! pass, the backward pass and the update, is one launch.

use gpu_fuse::{Array, Device, Result, define, fuse};

use crate::check::noise;

const POINTS: usize = 240;
const HIDDEN: usize = 32;
const STEPS: usize = 300;

define! {
    fn scores(x, w1, b1, w2) { matmul(tanh(matmul(x, w1) + b1), w2) }
}

pub fn run(device: &Device) -> Result<String> {
    let places = device.upload(&Vec::from_iter(0..POINTS as i32))?;
    let (x, label) = fuse! {
        let (arm, radius) = (places % 3, 0.3 + 2.0 * places as f32 / size(places));
        let angle = 1.5 * radius + arm as f32 * (2.0 * PI / 3.0);
        (stack([radius * cos(angle), radius * sin(angle)], axis = -1), arm)
    }?;
    let weights = |seed, shape: &[usize]| -> Result<Array> {
        device.upload_shaped(&noise(seed, shape.iter().product()), shape)
    };
    let (mut w1, mut b1, mut w2) =
        (weights(1, &[2, HIDDEN])?, weights(2, &[HIDDEN])?, weights(3, &[HIDDEN, 3])?);

    let (rate, mut losses) = (0.5, Vec::new());
    for _ in 0..STEPS {
        losses.push(fuse! {
            let loss = -mean(take_along_axis(log_softmax(scores(x, w1, b1, w2)), label[.., None]));
            let (dw1, db1, dw2) = grad(loss, (w1, b1, w2));
            w1 -= rate * dw1;
            b1 -= rate * db1;
            w2 -= rate * dw2;
            loss
        }?);
    }

    let right: f64 = fuse! { mean(argmax(scores(x, w1, b1, w2), axis = -1) == label) }?.item()?;
    let (first, last): (f32, f32) = (losses[0].item()?, losses[STEPS - 1].item()?);
    assert!(
        right > 0.98 && last < first / 10.0,
        "the loss went from {first} to {last}, and {right} are right"
    );
    Ok(format!(
        "the loss fell from {first:.3} to {last:.3} in {STEPS} launches; {:.0}% are right",
        100.0 * right
    ))
}
