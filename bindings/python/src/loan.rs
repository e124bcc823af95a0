//! Lends a pipeline or stream to one Python thread at a time.
//!
//! A loan can move to a helper thread, and outlast a call that was interrupted. Whoever would wait for
//! itself is refused.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::{ArcMutexGuard, Mutex, RawMutex};
use pyo3::prelude::*;

use crate::process::ProcessBound;
use crate::{error, waiting};

/// How other threads reach a value while it is lent.
pub trait Remote: Send + Sync {
    /// What the value is called in errors.
    const NAME: &str;

    fn cancel(&self);

    /// Whether the value's own work is waiting for the caller.
    fn waits_for_caller(&self) -> bool;
}

pub struct Lender<T: Send, R: Remote>(ProcessBound<Parts<T, R>>);

struct Parts<T, R> {
    /// `None` once it is closed.
    value: Arc<Mutex<Option<T>>>,
    holders: Arc<Mutex<Holders>>,
    remote: R,
}

/// The threads that a loan cannot end without.
#[derive(Default)]
struct Holders {
    caller: Option<ThreadId>,
    worker: Option<ThreadId>,
}

pub struct Loan<T> {
    value: ArcMutexGuard<RawMutex, Option<T>>,
    holders: Arc<Mutex<Holders>>,
}

impl<T: Send + 'static, R: Remote> Lender<T, R> {
    pub fn new(value: T, remote: R) -> Self {
        Self(ProcessBound::new(Parts {
            value: Arc::new(Mutex::new(Some(value))),
            holders: Arc::default(),
            remote,
        }))
    }

    pub fn remote(&self) -> PyResult<&R> {
        Ok(&error::unforked(&self.0)?.remote)
    }

    /// Waits for its turn.
    pub fn borrow(&self, py: Python<'_>) -> PyResult<Loan<T>> {
        let loan = self.lock(py)?;
        match *loan.value {
            Some(_) => Ok(loan),
            None => Err(error::new("Error", format!("the {} is closed", R::NAME))),
        }
    }

    /// Whether it is closed, or else is not lent and passes `test`.
    pub fn is_free_and(&self, test: impl FnOnce(&T) -> bool) -> bool {
        let value = self.0.get().and_then(|parts| parts.value.try_lock());
        value.is_some_and(|value| value.as_ref().is_none_or(test))
    }

    /// Drops the value now. In a forked child there is nothing to drop.
    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Some(parts) = self.0.get() else { return Ok(()) };
        waiting::briefly(py, || parts.remote.cancel())?;
        let value = self.lock(py)?.value.take();
        waiting::interruptibly(py, move || drop(value), &|| {})
    }

    /// Does `work` with the value, so that Ctrl-C cancels it. `is_brief` saves the trouble of that.
    pub fn work<U: Send + 'static>(
        &self,
        py: Python<'_>,
        mut loan: Loan<T>,
        is_brief: bool,
        work: impl FnOnce(&mut T) -> U + Send + 'static,
    ) -> PyResult<(Loan<T>, U)> {
        if is_brief || !waiting::hears_signals() {
            let outcome = waiting::briefly(py, || work(&mut loan))?;
            return Ok((loan, outcome));
        }
        let Parts { holders, remote, .. } = error::unforked(&self.0)?;
        let job = move || {
            loan.holders.lock().worker = Some(thread::current().id());
            let outcome = work(&mut loan);
            loan.holders.lock().worker = None;
            (loan, outcome)
        };
        waiting::interruptibly(py, job, &|| remote.cancel()).inspect_err(|_| {
            holders.lock().caller.take_if(|caller| *caller == thread::current().id());
        })
    }

    fn lock(&self, py: Python<'_>) -> PyResult<Loan<T>> {
        let Parts { value, holders, remote } = error::unforked(&self.0)?;
        let caller = Some(thread::current().id());
        let value = match value.try_lock_arc() {
            Some(value) => value,
            None => {
                let current = holders.lock();
                let is_holder = current.caller == caller || current.worker == caller;
                drop(current);
                if remote.waits_for_caller() {
                    return Err(own_use(R::NAME));
                }
                if is_holder {
                    let why = "by a call that has not returned, or by frames that are not closed";
                    return Err(error::new(
                        "Error",
                        format!("the {} is in use on this thread, {why}", R::NAME),
                    ));
                }
                waiting::poll(py, || value.try_lock_arc_for(waiting::TICK))?
            }
        };
        holders.lock().caller = caller;
        Ok(Loan { value, holders: holders.clone() })
    }
}

pub fn own_use(name: &str) -> PyErr {
    error::new(
        "RunError",
        format!("a host function or callback cannot use its own {name}, which is waiting for it"),
    )
}

impl<T> Deref for Loan<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("a closed value is not lent")
    }
}

impl<T> DerefMut for Loan<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("a closed value is not lent")
    }
}

impl<T> Drop for Loan<T> {
    fn drop(&mut self) {
        *self.holders.lock() = Holders::default();
    }
}
