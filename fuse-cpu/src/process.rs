//! Values that a forked child makes afresh.
//!
//! `fork` copies only the calling thread. The child would otherwise inherit a thread pool with no
//! threads, and locks whose holders will never release them.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// A number that is greater in a forked child than it was in the parent. Unlike the process's id, it
/// costs no system call.
#[inline]
pub fn generation() -> usize {
    #[cfg(unix)]
    if GENERATION.load(Ordering::Acquire) == 0 {
        extern "C" fn count_fork() {
            GENERATION.fetch_add(1, Ordering::Relaxed);
        }
        // A `Once` is a lock, which a child could inherit. Threads that race here only count each fork twice.
        // SAFETY: the handler touches one atomic, which is allowed between `fork` and `exec`.
        unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
        GENERATION.fetch_max(1, Ordering::Release);
    }
    GENERATION.load(Ordering::Relaxed)
}

/// A `static` of which each process has its own value. Reaching it takes no lock.
pub struct PerProcess<T: Send + Sync + 'static> {
    /// Null, or a leaked value with the [`generation`] of the process that made it.
    current: AtomicPtr<(usize, T)>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    /// A value that `make` gives at its first use in each process.
    pub const fn new(make: fn() -> T) -> PerProcess<T> {
        PerProcess { current: AtomicPtr::new(null_mut()), make }
    }

    /// This process's value. The parent's is never dropped, since a thread may have been changing it.
    pub fn get(&self) -> &'static T {
        let process = generation();
        loop {
            let known = self.current.load(Ordering::Acquire);
            // SAFETY: a value that has been published is never freed or moved.
            if let Some((_, value)) = unsafe { known.as_ref() }.filter(|(maker, _)| *maker == process) {
                return value;
            }
            let made = Box::into_raw(Box::new((process, (self.make)())));
            if self.current.compare_exchange(known, made, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread published its value first, so nothing else has seen this one.
                drop(unsafe { Box::from_raw(made) });
            }
        }
    }
}
