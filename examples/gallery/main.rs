//! Small programs from machine learning, numerics and finance. Each checks its own result.
//!
//! `cargo run --release --example gallery` runs them all; add names to run only those.

mod check;

use gpu_fuse::{Device, Result};

type Example = fn(&Device) -> Result<String>;

macro_rules! examples {
    ($($name:ident)*) => {
        const EXAMPLES: &[(&str, Example)] = &[$((stringify!($name), $name::run)),*];

        $(#[test]
        fn $name() -> Result<()> {
            $name::run(&Device::auto()?).map(drop)
        })*
    };
}

mod adamw;
mod conjugate_gradient;
mod expert_routing;
mod greeks;
mod heat_flow;
mod k_means;
mod mandelbrot;
mod masked_softmax;
mod monte_carlo;
mod moving_average;
mod nearest_neighbours;
mod pendulums;
mod quantised_matvec;
mod rms_norm;
mod sample_token;
mod small_network;
mod sparse_matvec;
mod top_k_top_p;

examples! {
    rms_norm masked_softmax adamw quantised_matvec conjugate_gradient
    k_means monte_carlo moving_average sparse_matvec sample_token
    top_k_top_p expert_routing nearest_neighbours
    heat_flow pendulums mandelbrot
    small_network greeks
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    let names: Vec<&str> = EXAMPLES.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        return Err(format!("there is no example `{unknown}`; choose from {}", names.join(", ")).into());
    }
    let device = Device::auto()?;
    println!("on {device}");
    for (name, run) in EXAMPLES {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            println!("{name:20}{}", run(&device)?);
        }
    }
    Ok(())
}
