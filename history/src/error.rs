//! What can go wrong.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request or the configuration is at fault, and the text says how.
    #[error("{0}")]
    Invalid(String),
    /// The viewer may not see what was asked for.
    #[error("{0}")]
    Denied(String),
    #[error(
        "the report is too large: it needs more than {0}; ask for a shorter period or fewer dimensions"
    )]
    TooCostly(&'static str),
    #[error(
        "at least {jobs} of these jobs are already in the history, {} hours {}; one of the two has the wrong --timezone",
        .seconds.abs() as f64 / 3600.0,
        if *.seconds > 0 { "earlier" } else { "later" }
    )]
    Shifted {
        /// The new times less the stored ones.
        seconds: i64,
        jobs: u64,
    },
    #[error(
        "at least {records} of these records are already in the history under cluster {stored:?}, and would count again under \
         {cluster:?}; give --cluster {stored:?} if that is their cluster, or --cluster {cluster:?} if it is another"
    )]
    Elsewhere {
        records: u64,
        cluster: String,
        stored: String,
    },
    /// The flag that was given to `History::stopped_by` has been set.
    #[error("the answer is no longer wanted")]
    Stopped,
    /// An import has jobs of another cluster than the one that it names, and the text says which.
    #[error("{0}")]
    Misfiled(String),
    #[error("the history is damaged: {0}")]
    Damaged(String),
    #[error("the store failed: {0}")]
    Store(Box<dyn std::error::Error + Send + Sync>),
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<prost::DecodeError> for Error {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// An attempt that cannot be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("a time is outside the years 1970 to 2105")]
    Time,
}
