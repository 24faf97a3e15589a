//! Finds each query's nearest points, without storing the distances of all pairs.

use gpu_fuse::{Device, Result, fuse};

use crate::check::noise;

pub fn run(device: &Device) -> Result<String> {
    let (m, n, k) = (50, 10_000, 10);
    let (queries, points) = (noise(1, m * 2), noise(2, n * 2));
    let (p, q) = (device.upload_shaped(&queries, &[m, 2])?, device.upload_shaped(&points, &[n, 2])?);

    let (_, nearest) = fuse! {
        let gap = p[.., None] - q;
        topk(sum(gap * gap, axis = -1), k, largest = false)
    }?;

    let nearest = nearest.to_vec::<i64>()?;
    for (query, found) in queries.chunks(2).zip(nearest.chunks(k)) {
        let distance = |&point: &i64| {
            let [x, y] = [0, 1].map(|axis| query[axis] - points[2 * point as usize + axis]);
            x * x + y * y
        };
        let mut order: Vec<i64> = (0..n as i64).collect();
        order.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        assert_eq!(found, &order[..k]);
    }
    Ok(format!("of {n} points, the nearest to the first query are {:?}", &nearest[..k]))
}
