//! The stopwatch. `benches/harness/timing.py` times the other libraries by the same method.

use std::time::Instant;

use crate::{Device, Result};

/// How long a batch of calls should take. Waiting for the device, once a batch, is then lost in the noise.
const BATCH_US: f64 = 20_000.0;

/// The wall time of one `call` among many made back to back, in microseconds: the median of five
/// batches of about 20 ms, each of which ends by waiting for `device`.
pub fn microseconds_per_call<T>(device: &Device, mut call: impl FnMut() -> Result<T>) -> Result<f64> {
    let mut batch = |count: u32| {
        let start = Instant::now();
        for _ in 0..count {
            std::hint::black_box(call()?);
        }
        device.synchronize()?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(count))
    };
    let once = batch(1)?;
    let mut times = if once > BATCH_US {
        vec![once, batch(1)?, batch(1)?]
    } else {
        let count = ((BATCH_US / batch(3)?) as u32).clamp(3, 500);
        (0..5).map(|_| batch(count)).collect::<Result<_>>()?
    };
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// The time of one `call` with the host's share left out, given its wall time `call_us`.
pub(super) fn graph_microseconds<T>(
    device: &Device,
    call_us: f64,
    mut call: impl FnMut() -> Result<T>,
) -> Result<f64> {
    if device.is_cpu() || call_us > BATCH_US {
        return Ok(call_us);
    }
    let repeats = if call_us < 200.0 { 50 } else { 3 };
    let (replay, ()) = device.capture(|| (0..repeats).try_for_each(|_| call().map(drop)))?;
    Ok(microseconds_per_call(device, || replay.launch())? / f64::from(repeats))
}
