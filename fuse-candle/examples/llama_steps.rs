//! Two steps of a Llama-style layer, with candle's ops and with `fuse!`, on candle's own tensors.
//!
//!     CUDA_COMPUTE_CAP=90 cargo run --release --no-default-features --features cuda,candle-nn/cuda --example llama_steps

use std::time::Instant;

use candle_core::{D, DType, Device, Result, Tensor, bail};
use gpu_fuse_candle::fuse;

const HIDDEN: usize = 4096;
const INTERMEDIATE: usize = 14336;
const EPS: f32 = 1e-5;
/// The greatest difference, as a share of the value: candle rounds to bf16 after each of up to five operations.
const TOLERANCE: f32 = 5.0 / 256.0;

/// The new residual stream, and its normalised form.
fn add_rms_norm(x: &Tensor, residual: &Tensor, weight: &Tensor) -> Result<Vec<Tensor>> {
    let h = (x + residual)?;
    Ok(vec![h.clone(), candle_nn::ops::rms_norm(&h, weight, EPS)?])
}

fn fused_add_rms_norm(x: &Tensor, residual: &Tensor, weight: &Tensor) -> Result<Vec<Tensor>> {
    let eps = EPS;
    let (h, y) = fuse! { let h = x + residual; (h, rms_norm(h, eps = eps) * weight) }?;
    Ok(vec![h, y])
}

fn swiglu(gate: &Tensor, up: &Tensor) -> Result<Vec<Tensor>> {
    Ok(vec![(gate.silu()? * up)?])
}

fn fused_swiglu(gate: &Tensor, up: &Tensor) -> Result<Vec<Tensor>> {
    Ok(vec![fuse! { silu(gate) * up }?])
}

type Step<'a> = &'a dyn Fn() -> Result<Vec<Tensor>>;

/// The median of five batches of calls.
fn microseconds(device: &Device, step: Step) -> Result<f64> {
    const CALLS: usize = 100;
    let batch = |_| {
        device.synchronize()?;
        let start = Instant::now();
        (0..CALLS).try_for_each(|_| step().map(drop))?;
        device.synchronize()?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / CALLS as f64)
    };
    let mut times = (0..5).map(batch).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[2])
}

fn compare(name: &str, device: &Device, plain: Step, fused: Step) -> Result<()> {
    for (theirs, ours) in plain()?.iter().zip(fused()?) {
        let (theirs, ours) = (theirs.to_dtype(DType::F32)?, ours.to_dtype(DType::F32)?);
        // Counted, since a maximum might pass over a NaN.
        let close = (&theirs - ours)?.abs()?.le(&theirs.abs()?.affine(TOLERANCE.into(), 1e-6)?)?;
        let agreeing = close.to_dtype(DType::U32)?.sum_all()?.to_scalar::<u32>()? as usize;
        if agreeing != theirs.elem_count() {
            bail!("{name}: only {agreeing} of {} values agree", theirs.elem_count());
        }
    }
    let (theirs, ours) = (microseconds(device, plain)?, microseconds(device, fused)?);
    println!("{name:<42} agrees; candle {theirs:>7.1} µs, fuse! {ours:>7.1} µs, {:.1}x", theirs / ours);
    Ok(())
}

fn main() -> Result<()> {
    println!("On candle's default stream:");
    compare_all(Device::new_cuda(0)?)?;
    println!("On a stream of its own:");
    compare_all(Device::new_cuda_with_stream(0)?)
}

fn compare_all(device: Device) -> Result<()> {
    let random = |shape: &[usize]| Tensor::randn(0f32, 1.0, shape, &device)?.to_dtype(DType::BF16);
    for tokens in [1, 4096] {
        let (x, residual, weight) =
            (random(&[tokens, HIDDEN])?, random(&[tokens, HIDDEN])?, random(&[HIDDEN])?);
        compare(
            &format!("residual + RMSNorm, {tokens} tokens"),
            &device,
            &|| add_rms_norm(&x, &residual, &weight),
            &|| fused_add_rms_norm(&x, &residual, &weight),
        )?;
        // From two projections, and as the two halves of a merged one.
        let merged = random(&[tokens, 2 * INTERMEDIATE])?;
        let half = |index| merged.narrow(D::Minus1, index * INTERMEDIATE, INTERMEDIATE);
        let (gate, up) = (half(0)?, half(1)?);
        for (layout, gate, up) in [("", &gate.contiguous()?, &up.contiguous()?), (" of halves", &gate, &up)] {
            let name = format!("SwiGLU{layout}, {tokens} tokens");
            compare(&name, &device, &|| swiglu(gate, up), &|| fused_swiglu(gate, up))?;
        }
    }
    Ok(())
}
