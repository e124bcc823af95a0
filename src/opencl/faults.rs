//! Makes calls to the driver fail. It is compiled only for clflow's own tests.

use super::Context;

#[doc(hidden)]
impl Context {
    /// How many calls have been made to the driver, not counting releases.
    pub fn calls(&self) -> u64 {
        self.gate().calls()
    }

    /// Makes the `n`-th call from now fail with `CL_OUT_OF_RESOURCES`: 1 is the next, and 0 is none.
    /// The call does not reach the driver, except that a wait still waits.
    pub fn fail_call(&self, n: u64) {
        self.gate().fail_call(n);
    }
}
