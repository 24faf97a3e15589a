//! The threads that help a caller with large stages.
//!
//! The pool is our own, and a caller only works or blocks: it never runs another's task, and never
//! waits for a helper that has not begun. So a caller may hold locks, may itself be a rayon task,
//! and finishes alone if the helpers are busy.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::PerProcess;

/// `None` where threads cannot be started.
static POOL: PerProcess<Option<ThreadPool>> =
    PerProcess::new(|| ThreadPoolBuilder::new().thread_name(|k| format!("gpu-fuse-{k}")).build().ok());

/// How often a caller yields before it sleeps. The helpers are on their last task, which is often shorter than a sleep.
const YIELDS: usize = 200;
/// The longest that a waiting caller sleeps before it looks for an interrupt.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// How many threads are worth using: one for each core, unless `RAYON_NUM_THREADS` says otherwise.
pub fn threads() -> usize {
    POOL.get().as_ref().map_or(1, ThreadPool::current_num_threads)
}

type Job<'a> = &'a (dyn Fn() + Sync);

/// A job that helpers may join until its caller withdraws it.
struct Offer {
    job: Mutex<Option<Job<'static>>>,
    /// The helpers that are running the job. It changes only while `job` is locked.
    helpers: AtomicUsize,
    finished: Condvar,
}

impl Offer {
    fn lock(&self) -> MutexGuard<'_, Option<Job<'static>>> {
        self.job.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the job, unless it has been withdrawn. If the job panics, rayon ends the process.
    fn help(&self) {
        let joined = self.lock().inspect(|_| _ = self.helpers.fetch_add(1, Ordering::Relaxed));
        if let Some(job) = joined {
            job();
            let _locked = self.lock();
            self.helpers.fetch_sub(1, Ordering::Release);
            self.finished.notify_one();
        }
    }

    /// Lets no more helpers join, and waits for those that did. It calls `while_waiting` after each sleep.
    fn withdraw(&self, while_waiting: &dyn Fn()) {
        *self.lock() = None;
        let is_running = || self.helpers.load(Ordering::Acquire) > 0;
        (0..YIELDS).take_while(|_| is_running()).for_each(|_| std::thread::yield_now());
        while is_running() {
            drop(self.finished.wait_timeout_while(self.lock(), LONGEST_SLEEP, |_| is_running()));
            while_waiting();
        }
    }
}

/// Runs `job` on this thread, and on up to `threads - 1` others that come in time. If this thread
/// finishes first, it calls `while_waiting` now and then until the others have finished too.
pub fn together(threads: usize, job: Job, while_waiting: &dyn Fn()) {
    /// Waits for the helpers even if this thread panics.
    struct Withdraw<'a>(&'a Offer);
    impl Drop for Withdraw<'_> {
        fn drop(&mut self) {
            self.0.withdraw(&|| ());
        }
    }

    let Some(pool) = (threads > 1).then(|| POOL.get().as_ref()).flatten() else { return job() };
    // SAFETY: the offer is withdrawn, and every call of the job has ended, before this function does.
    let offered = Mutex::new(Some(unsafe { std::mem::transmute::<Job, Job<'static>>(job) }));
    let offer = Arc::new(Offer { job: offered, helpers: AtomicUsize::new(0), finished: Condvar::new() });
    let _withdraw = Withdraw(&offer);
    for _ in 1..threads {
        let offer = Arc::clone(&offer);
        pool.spawn(move || offer.help());
    }
    job();
    offer.withdraw(while_waiting);
}

/// Runs `work` on each of `tasks`, in up to `threads` threads.
pub fn share<T>(threads: usize, tasks: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let (threads, tasks) = (threads.min(tasks.len()), Mutex::new(tasks));
    let next = || tasks.lock().expect("taking a task does not panic").next();
    together(threads, &|| std::iter::from_fn(next).for_each(&work), &|| ());
}

/// Runs `work` on each of `tasks`, on the threads that run plans.
pub fn parallel_for<T>(tasks: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    share(if tasks.len() > 1 { threads() } else { 1 }, tasks, work);
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use rayon::prelude::*;

    #[test]
    fn a_rayon_task_may_hold_a_lock_while_it_waits() {
        let total = Mutex::new(0);
        (0..200).into_par_iter().for_each(|_| {
            let (mut total, numbers) = (total.lock().unwrap(), Mutex::new(Vec::new()));
            super::parallel_for(0..100, |number| numbers.lock().unwrap().push(number));
            *total += numbers.into_inner().unwrap().iter().sum::<usize>();
        });
        assert_eq!(total.into_inner().unwrap(), 200 * 4950);
    }
}
