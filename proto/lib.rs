//! Types and services generated from the `.proto` files beside this one.

/// What the plugin sends to the aggregator.
pub mod ingest {
    tonic::include_proto!("spulse.ingest.v1");

    /// The largest encoded [`Batch`] that an aggregator accepts.
    pub const MAX_BATCH_BYTES: usize = 16 << 20;

    /// Array indexes from here up are placeholders, for tasks that Slurm cancelled and kept only the count of.
    pub const FIRST_UNNAMED_TASK: u32 = 0xff00_0000;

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
