//! Waiting for a condition. The timeout is generous, because it only ever delays a failure.

use std::fmt::{Debug, Display};
use std::thread::sleep;
use std::time::{Duration, Instant};

fn timeout() -> Duration {
    let seconds =
        std::env::var("SPULSE_TEST_TIMEOUT").map(|text| text.parse().expect("a number of seconds"));
    Duration::from_secs(seconds.unwrap_or(120))
}

/// Retries until `attempt` succeeds. On a timeout, panics with its last error.
#[track_caller]
pub fn eventually<T, E: Display>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if started.elapsed() > timeout() => {
                panic!("timed out waiting for {what}: {error}")
            }
            // Quick at first, then sparing of the CPU that the daemons need.
            Err(_) => sleep(
                Duration::from_millis(20) + (started.elapsed() / 5).min(Duration::from_millis(500)),
            ),
        }
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    eventually(what, || attempt().ok_or("it never happened"))
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()))
}

#[track_caller]
pub fn wait_eq<T: PartialEq<U> + Debug, U: Debug>(
    what: &str,
    mut read: impl FnMut() -> T,
    expected: U,
) {
    eventually(what, || match read() {
        actual if actual == expected => Ok(()),
        actual => Err(format!("expected {expected:?}, last saw {actual:?}")),
    })
}
