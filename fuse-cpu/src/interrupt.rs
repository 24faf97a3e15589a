//! Lets a caller stop a long run, as an interpreter does on Ctrl-C.
//!
//! The caller's test runs only on the caller's thread, which tells the helpers through a flag.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// The time between two calls of the test: too short to notice, and long enough that the test may
/// wait some milliseconds for an interpreter's lock.
const PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct Poll {
    should_stop: &'static dyn Fn() -> bool,
    /// Set at the first poll, so that a short run never reads the clock.
    next: Option<Instant>,
}

thread_local! {
    static POLL: Cell<Option<Poll>> = const { Cell::new(None) };
}

/// Runs `calls`. While a program that it calls is running on the CPU, this thread calls `should_stop`
/// about ten times a second. Once that gives true, the program returns an error of kind
/// [`Interrupted`](gpu_fuse_core::ErrorKind::Interrupted), and the arrays that it assigns hold unspecified values.
///
/// `should_stop` must not use the arrays of the running program, which are locked.
pub fn interruptible<T>(should_stop: &dyn Fn() -> bool, calls: impl FnOnce() -> T) -> T {
    struct Restore(Option<Poll>);
    impl Drop for Restore {
        fn drop(&mut self) {
            POLL.set(self.0);
        }
    }

    // SAFETY: only this thread can reach the reference, and `Restore` takes it back before the borrow ends.
    let should_stop = unsafe { std::mem::transmute::<&dyn Fn() -> bool, &dyn Fn() -> bool>(should_stop) };
    let _restore = Restore(POLL.replace(Some(Poll { should_stop, next: None })));
    calls()
}

/// Whether this thread's caller wants its run to stop. On a helper thread it is always false.
pub fn is_requested() -> bool {
    let Some(Poll { should_stop, next }) = POLL.get() else { return false };
    let now = Instant::now();
    let is_due = next.is_some_and(|next| next <= now);
    if is_due || next.is_none() {
        POLL.set(Some(Poll { should_stop, next: Some(now + PERIOD) }));
    }
    is_due && should_stop()
}
