//! Trains one small model twice, with candle's ops and with `fuse!`, and checks that the two loss curves match.
//!
//!     cargo run --example train

use candle_core::{D, DType, Device, Result, Tensor, Var, bail};
use gpu_fuse_candle::fuse;

const STEPS: usize = 60;
const RATE: f64 = 0.5;
const EPS: f64 = 1e-5;

/// A gated layer with a residual connection and a norm, and a classifier on top.
struct Model {
    gate: Var,
    up: Var,
    scale: Var,
    head: Var,
}

impl Model {
    fn in_candle(&self, x: &Tensor, label: &Tensor) -> Result<Tensor> {
        let h = (x + x.matmul(&self.gate)?.silu()? * x.matmul(&self.up)?)?;
        let root = (h.sqr()?.mean_keepdim(D::Minus1)? + EPS)?.sqrt()?;
        let logits = h.broadcast_div(&root)?.broadcast_mul(&self.scale)?.matmul(&self.head)?;
        (logits.log_sum_exp(D::Minus1)? - logits.gather(&label.unsqueeze(1)?, 1)?.squeeze(1)?)?.mean_all()
    }

    fn fused(&self, x: &Tensor, label: &Tensor) -> Result<Tensor> {
        let (gate, up, eps) = (x.matmul(&self.gate)?, x.matmul(&self.up)?, EPS);
        let logits = fuse! { rms_norm(x + silu(gate) * up, eps = eps) * self.scale }?.matmul(&self.head)?;
        fuse! { -mean(take_along_axis(log_softmax(logits), label[.., None])) }
    }
}

fn losses(
    first: &[Tensor; 4],
    x: &Tensor,
    label: &Tensor,
    loss: fn(&Model, &Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Vec<f32>> {
    let [gate, up, scale, head] = first.each_ref().map(|weight| Var::from_tensor(&weight.copy()?));
    let model = Model { gate: gate?, up: up?, scale: scale?, head: head? };
    let step = |_| {
        let loss = loss(&model, x, label)?;
        let gradients = loss.backward()?;
        for weight in [&model.gate, &model.up, &model.scale, &model.head] {
            let Some(gradient) = gradients.get(weight) else { bail!("a weight has no gradient") };
            weight.set(&(weight.as_tensor() - (gradient * RATE)?)?)?;
        }
        loss.to_scalar()
    };
    (0..STEPS).map(step).collect()
}

fn main() -> Result<()> {
    let (device, examples, width, classes) = (Device::cuda_if_available(0)?, 64, 16, 4);
    let anchor = Tensor::zeros((), DType::F32, &device)?;
    let normal = |seed: u32, shape: &[usize], spread: f64| fuse! { anchor + spread * normal(seed, shape) };
    let x = normal(0, &[examples, width], 1.0)?;
    let label = x.narrow(1, 0, classes)?.argmax(1)?;
    let square = [width, width];
    let first = [
        normal(1, &square, 0.2)?,
        normal(2, &square, 0.2)?,
        (normal(3, &[width], 0.1)? + 1.0)?,
        normal(4, &[width, classes], 0.2)?,
    ];

    let (theirs, ours) =
        (losses(&first, &x, &label, Model::in_candle)?, losses(&first, &x, &label, Model::fused)?);
    for step in (0..STEPS).step_by(10) {
        println!("step {step:>2}: candle {:.5}, fuse! {:.5}", theirs[step], ours[step]);
    }
    let matches = theirs.iter().zip(&ours).all(|(theirs, ours)| (theirs - ours).abs() <= 1e-3 * theirs);
    if !matches || ours[STEPS - 1] > ours[0] / 10.0 {
        bail!("the curves differ, or the loss has not fallen");
    }
    Ok(())
}

#[test]
fn the_curves_match() -> Result<()> {
    main()
}
