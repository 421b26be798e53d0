//! Gives freed memory back to the system.

use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(1);

/// mimalloc returns memory only in the course of freeing more, so a quiet daemon would keep what its last scrape took.
pub async fn trim_for_ever() {
    loop {
        tokio::time::sleep(PERIOD).await;
        #[expect(unsafe_code, reason = "mimalloc's Rust crate does not wrap this")]
        // SAFETY: it has no preconditions, and releases only what is free.
        unsafe {
            libmimalloc_sys::mi_collect(false);
        }
    }
}
