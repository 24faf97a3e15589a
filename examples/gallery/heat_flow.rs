//! Heat spreads through a plate whose edge is held at zero. A GPU takes each tile through several steps in registers.

use std::f32::consts::PI;

use gpu_fuse::{Device, Result, fuse};

use crate::check::assert_close;

pub fn run(device: &Device) -> Result<String> {
    let (side, steps) = (200, 300);
    // A product of sines keeps its shape, and shrinks by a known factor in each step.
    let angle = PI / (side + 1) as f32;
    let wave = |i: usize| (3.0 * angle * (i + 1) as f32).sin();
    let start: Vec<f32> = (0..side * side).map(|i| wave(i / side) * wave(i % side)).collect();
    let mut plate = device.upload_shaped(&start, &[side, side])?;

    fuse! {
        for _ in 0..steps {
            let w = pad(plate, 1);
            plate = 0.2 * (plate + w[..-2, 1..-1] + w[2.., 1..-1] + w[1..-1, ..-2] + w[1..-1, 2..]);
        }
    }?;

    let left = (0.2 + 0.8 * (3.0 * f64::from(angle)).cos()).powi(steps) as f32;
    assert_close(&plate.to_vec()?, start.iter().map(|heat| heat * left), 1e-4);
    Ok(format!("{:.1}% of the heat is left after {steps} steps", 100.0 * left))
}
