//! The Mandelbrot set, saved as a picture. A `break` under an array's condition stops each pixel by itself.

use gpu_fuse::{Device, Result, fuse};

pub fn run(device: &Device) -> Result<String> {
    let (side, steps) = (512, 255);
    let axis = |start: f32| (0..side).map(|i| start + 2.5 * i as f32 / side as f32).collect::<Vec<_>>();
    let (columns, lines) = (axis(-2.0), axis(-1.25));
    let (re, im) = (device.upload(&columns)?, device.upload_shaped(&lines, &[side, 1])?);

    let counts = fuse! {
        let (mut x, mut y, mut count) = (0.0, 0.0, 0);
        for _ in 0..steps {
            if x * x + y * y > 4.0 { break; }
            (x, y) = (x * x - y * y + re, 2.0 * x * y + im);
            count += 1;
        }
        count as u8
    }?;

    // The arithmetic is exact, so even chaos agrees with plain Rust.
    let counts = counts.to_vec::<u8>()?;
    for (pixel, &count) in counts.iter().enumerate() {
        let (re, im) = (columns[pixel % side], lines[pixel / side]);
        let orbit = std::iter::successors(Some((0.0f32, 0.0f32)), |(x, y)| {
            Some((x * x - y * y + re, 2.0 * x * y + im))
        });
        assert_eq!(usize::from(count), orbit.take(steps).take_while(|(x, y)| x * x + y * y <= 4.0).count());
    }
    let path = std::env::temp_dir().join("mandelbrot.pgm");
    let shades =
        counts.iter().map(|&count| if count == u8::MAX { 0 } else { (16.0 * f32::from(count).sqrt()) as u8 });
    let picture: Vec<u8> = format!("P5 {side} {side} 255\n").bytes().chain(shades).collect();
    Ok(match std::fs::write(&path, picture) {
        Ok(()) => format!("{side} x {side} pixels, saved as {}", path.display()),
        Err(error) => {
            format!("{side} x {side} pixels, which could not be saved as {}: {error}", path.display())
        }
    })
}
