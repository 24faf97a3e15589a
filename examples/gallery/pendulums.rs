//! An ensemble of differential equations: the periods of pendulums. Each has a thread, which stops when it has swung back.

use std::f32::consts::PI;

use gpu_fuse::{Device, Result, fuse};

use crate::check::assert_close;

pub fn run(device: &Device) -> Result<String> {
    let (count, dt) = (2000, 0.002);
    let amplitudes: Vec<f32> = (1..=count).map(|i| 2.5 * i as f32 / count as f32).collect();
    let start = device.upload(&amplitudes)?;

    let periods = fuse! {
        let (mut angle, mut speed, mut time) = (start, 0.0, 0.0);
        for step in 1..10_000 {
            // The leapfrog method.
            let halfway = speed - 0.5 * dt * sin(angle);
            let next = angle + dt * halfway;
            if next < 0.0 {
                time = (step as f32 + next / (angle - next)) * dt;
                break;
            }
            (angle, speed) = (next, halfway - 0.5 * dt * sin(next));
        }
        4.0 * time
    }?;

    // The exact period, by the arithmetic-geometric mean.
    let mean = |b: f32| (0..8).fold((1.0f32, b), |(a, b), _| ((a + b) / 2.0, (a * b).sqrt())).0;
    let exact = amplitudes.iter().map(|amplitude| 2.0 * PI / mean((amplitude / 2.0).cos()));
    let error = assert_close(&periods.to_vec()?, exact, 1e-3);
    Ok(format!("{count} periods, each within {error:.1e} of the elliptic integral"))
}
