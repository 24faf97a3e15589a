//! Lloyd's algorithm, until no centre moves, in one launch. The table of distances from every point to every centre is never stored.

use gpu_fuse::{Device, Result, fuse};

use crate::check::{assert_close, noise};

const TRUE_CENTRES: [[f32; 2]; 4] = [[0.0, 0.0], [6.0, 1.0], [-1.0, 5.0], [7.0, 7.0]];

pub fn run(device: &Device) -> Result<String> {
    let (count, k) = (8000, TRUE_CENTRES.len());
    let scatter = noise(1, count * 2);
    let coordinates: Vec<f32> = (0..count * 2).map(|i| TRUE_CENTRES[i / 2 % k][i % 2] + scatter[i]).collect();
    let points = device.upload_shaped(&coordinates, &[count, 2])?;
    let mut centres = device.upload_shaped(&[2.0f32, 2.0, 4.0, 2.0, 2.0, 4.0, 4.0, 4.0], &[k, 2])?;

    fuse! {
        for _ in 0..100 {
            let offset = points[.., None, ..] - centres[None, .., ..];
            let nearest = argmin(sum(offset * offset, axis = 2), axis = 1);
            let member = nearest[.., None, None] == arange(k)[None, .., None];
            let means = sum(if member { points[.., None, ..] } else { 0.0 }, axis = 0) / count_nonzero(member, axis = 0);
            if all(means == centres) { break; }
            centres = means;
        }
    }?;

    let mean = |first: usize| coordinates[first..].iter().step_by(2 * k).sum::<f32>() / (count / k) as f32;
    let centres = centres.to_vec()?;
    assert_close(&centres, (0..2 * k).map(mean), 1e-4);
    Ok(format!("{count} points gather at {centres:.1?}"))
}
