//! Conjugate gradients for heat flow on a ring. The whole solve is one launch, which runs until the
//! residual is small. The host reads nothing meanwhile.

use gpu_fuse::{Device, Result, fuse};

use crate::check::{assert_close, noise};

pub fn run(device: &Device) -> Result<String> {
    let (len, tolerance) = (5000, 1e-5);
    let b = noise(1, len);
    let heat = device.upload(&b)?;

    let (x, iterations) = fuse! {
        let (mut x, mut r, mut p, mut before, mut iterations) = (0.0, heat, heat, sum(heat * heat), 0);
        for _ in 0..1000 {
            if before < tolerance * tolerance { break; }
            let ap = 2.5 * p - roll(p, 1) - roll(p, -1);
            let step = before / sum(p * ap);
            x += step * p;
            r -= step * ap;
            let after = sum(r * r);
            (p, before) = (r + after / before * p, after);
            iterations += 1;
        }
        (x, iterations)
    }?;

    let iterations = iterations.item::<i64>()?;
    assert!(iterations < 40);
    let x = x.to_vec::<f32>()?;
    let ax = (0..len).map(|i| 2.5 * x[i] - x[(i + len - 1) % len] - x[(i + 1) % len]);
    let residual = assert_close(&b, ax, 1e-5);
    Ok(format!("{len} unknowns in {iterations} iterations, largest residual {residual:.1e}"))
}
