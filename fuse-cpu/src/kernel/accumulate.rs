//! Kernels that accumulate values into the elements of a buffer, of which many may share one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::movers::scatter;
use super::{Kernel, body, portable};

/// What an element keeps of its values. Each way starts from 0, and all but the last give the same result in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accumulation {
    Sum,
    Maximum32,
    Maximum64,
    /// A sum of `f64`s. One thread makes all its additions.
    FloatSum {
        /// Whether the next element collects the rounding errors.
        compensated: bool,
    },
}

impl Accumulation {
    /// Like [`Movers::scatter`](super::movers::Movers::scatter). If `shared`, other threads may be at the same elements.
    pub fn kernel(self, shared: bool) -> Kernel {
        match (self, shared) {
            (Self::FloatSum { compensated: false }, _) => {
                portable(body!(scatter, |to, value: f64| *to += value))
            }
            (Self::FloatSum { compensated: true }, _) => {
                portable(body!(scatter, |to: *mut f64, value: f64| {
                    // Knuth's TwoSum.
                    let (old, sum) = (*to, *to + value);
                    let added = sum - old;
                    (*to, *to.add(1)) = (sum, *to.add(1) + ((old - (sum - added)) + (value - added)));
                }))
            }
            (Self::Sum, false) => portable(body!(scatter, |to, value: u64| *to = value.wrapping_add(*to))),
            (Self::Maximum32, false) => portable(body!(scatter, |to, value: u32| *to = value.max(*to))),
            (Self::Maximum64, false) => portable(body!(scatter, |to, value: u64| *to = value.max(*to))),
            (Self::Sum, true) => {
                portable(body!(scatter, |to, value| _ = AtomicU64::from_ptr(to).fetch_add(value, Relaxed)))
            }
            (Self::Maximum32, true) => {
                portable(body!(scatter, |to, value| _ = AtomicU32::from_ptr(to).fetch_max(value, Relaxed)))
            }
            (Self::Maximum64, true) => {
                portable(body!(scatter, |to, value| _ = AtomicU64::from_ptr(to).fetch_max(value, Relaxed)))
            }
        }
    }

    /// Accumulates a thread's `own` copy of a buffer into the `shared` one. The copy has a word for each element, of
    /// which 32-bit elements use the first half.
    ///
    /// # Safety
    /// `shared` has that many elements, and other threads touch them only atomically.
    pub unsafe fn merge(self, shared: *mut u8, own: &[u64]) {
        for element in 0..own.len() {
            // SAFETY: both have this element, by the caller's promise.
            unsafe {
                let wide = || AtomicU64::from_ptr(shared.cast::<u64>().add(element));
                match self {
                    Self::Sum if own[element] != 0 => _ = wide().fetch_add(own[element], Relaxed),
                    Self::Maximum64 if own[element] != 0 => _ = wide().fetch_max(own[element], Relaxed),
                    Self::Maximum32 if let value @ 1.. = *own.as_ptr().cast::<u32>().add(element) => {
                        AtomicU32::from_ptr(shared.cast::<u32>().add(element)).fetch_max(value, Relaxed);
                    }
                    _ => {}
                }
            }
        }
    }
}
