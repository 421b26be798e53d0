//! Types and services generated from the `.proto` files beside this one.

/// What the plugin sends to the aggregator.
pub mod ingest {
    tonic::include_proto!("spulse.ingest.v1");

    /// The largest encoded [`Batch`] that an aggregator accepts.
    pub const MAX_BATCH_BYTES: usize = 16 << 20;

    /// Raise this whenever an older aggregator would misread what a controller now sends. A controller keeps its
    /// events until an aggregator answers with at least this level.
    ///
    /// Level 1 lists a pending array's tasks as a bitmap, and then only those that leave.
    pub const PROTOCOL_LEVEL: u32 = 1;

    impl Batch {
        /// Events as a batch holds them.
        pub fn pack(events: &[Event]) -> Vec<prost::bytes::Bytes> {
            events
                .iter()
                .map(|event| prost::Message::encode_to_vec(event).into())
                .collect()
        }
    }
}

/// The query API, for outside clients as much as for the CLI.
#[cfg(feature = "api")]
pub mod v1 {
    tonic::include_proto!("spulse.v1");

    /// The API's encoded `FileDescriptorSet`, comments included.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.bin"));
}

/// Where the aggregator listens unless told otherwise.
pub const DEFAULT_SOCKET: &str = "/run/spulse/spulse.sock";

#[cfg(feature = "api")]
mod attempt;
#[cfg(feature = "api")]
mod totals;

pub mod private_data;
mod usage;
