//! The sensitivities of European calls, from the formula for their price alone. The price, three first derivatives and
//! a second one are one kernel.

use std::f32::consts::TAU;

use gpu_fuse::{Device, Result, fuse};

use crate::check::{assert_close, noise};

pub fn run(device: &Device) -> Result<String> {
    let spots: Vec<f32> = noise(1, 1000).iter().map(|offset| 100.0 + 30.0 * offset).collect();
    let (spot, volatility) = (device.upload(&spots)?, device.upload(&vec![0.2f32; spots.len()])?);
    let (strike, rate, years) = (105.0f32, 0.05f32, 2.0f32);

    let (delta, gamma, vega, rho, delta_formula, rho_formula) = fuse! {
        let cdf = |d| 0.5 * erfc(-d / sqrt(2.0));
        let spread = volatility * sqrt(years);
        let d1 = (log(spot / strike) + rate * years) / spread + spread / 2.0;
        let paid = strike * exp(-rate * years) * cdf(d1 - spread);
        let price = spot * cdf(d1) - paid;

        // Each price depends on its own spot alone, so the gradient of the sum has them all.
        let (delta, vega) = grad(sum(price), (spot, volatility));
        // One rate moves every price, which suits forward mode.
        (delta, grad(sum(delta), spot), vega, jvp(price, rate, 1), cdf(d1), years * paid)
    }?;

    let spread = 0.2 * years.sqrt();
    let density = |spot: f32| {
        let d1 = ((spot / strike).ln() + rate * years) / spread + spread / 2.0;
        (-d1 * d1 / 2.0).exp() / TAU.sqrt()
    };
    let worst = assert_close(&delta.to_vec()?, delta_formula.to_vec()?, 1e-5);
    assert_close(&gamma.to_vec()?, spots.iter().map(|&spot| density(spot) / (spot * spread)), 1e-6);
    assert_close(&vega.to_vec()?, spots.iter().map(|&spot| spot * density(spot) * years.sqrt()), 1e-3);
    assert_close(&rho.to_vec()?, rho_formula.to_vec()?, 1e-3);
    Ok(format!(
        "delta, gamma, vega and rho of {} options match their formulas; delta within {worst:.0e}",
        spots.len()
    ))
}
