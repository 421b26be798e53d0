//! Stops a query when its caller hangs up.
//!
//! When a caller goes away, the server drops the future that waits for the answer. The query itself runs on another
//! thread, which cannot be interrupted. So dropping the future sets a flag, and every loop that may take long looks at
//! that flag, through [`require_caller`] or [`hang_up_flag`].

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tonic::Status;

tokio::task_local! {
    /// Whether the caller of the query that runs on this thread has gone.
    static HAS_HUNG_UP: Arc<AtomicBool>;
}

/// Runs `work` off the threads that carry ingest. Dropping the future tells `work` that its caller has gone.
pub async fn run_for_caller<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    let flag = Arc::new(AtomicBool::new(false));
    let _set_on_drop = SetOnDrop(flag.clone());
    let thread = tokio::task::spawn_blocking(move || HAS_HUNG_UP.sync_scope(flag, work));
    match thread.await {
        Ok(result) => result,
        Err(panic) => Err(Status::internal(panic.to_string())),
    }
}

/// Fails if the caller of this thread's query has gone. Outside a query it always succeeds.
pub fn require_caller() -> Result<(), Status> {
    let has_hung_up = HAS_HUNG_UP.try_with(|flag| flag.load(Relaxed));
    if has_hung_up.unwrap_or(false) {
        return Err(Status::cancelled("the caller has gone"));
    }
    Ok(())
}

/// The flag that [`require_caller`] reads, for work that is spread over several threads.
pub fn hang_up_flag() -> Arc<AtomicBool> {
    HAS_HUNG_UP.try_with(Arc::clone).unwrap_or_default()
}

struct SetOnDrop(Arc<AtomicBool>);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Runs `work` as the query of a caller who hangs up when `flag` is set.
#[cfg(test)]
pub fn with_hang_up_flag<T>(flag: Arc<AtomicBool>, work: impl FnOnce() -> T) -> T {
    HAS_HUNG_UP.sync_scope(flag, work)
}
