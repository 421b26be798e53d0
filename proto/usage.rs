//! What both ends of the protocol need to know about a step's usage.

use crate::ingest::{Consumed, StepUsage};

impl StepUsage {
    pub const INTERACTIVE: u32 = 0xffff_fffa;
    pub const BATCH: u32 = 0xffff_fffb;
    pub const EXTERN: u32 = 0xffff_fffc;

    /// As Slurm writes it after the job's id.
    pub fn step_name(step_id: u32) -> String {
        match step_id {
            Self::INTERACTIVE => "interactive".into(),
            Self::BATCH => "batch".into(),
            Self::EXTERN => "extern".into(),
            number => number.to_string(),
        }
    }
}

impl Consumed {
    pub fn cpu_us(self) -> u64 {
        self.user_us.saturating_add(self.system_us)
    }

    /// The better of two lower bounds. User and system time stay a pair, since sources split them differently.
    pub fn max(self, other: Self) -> Self {
        Self {
            read_bytes: self.read_bytes.max(other.read_bytes),
            write_bytes: self.write_bytes.max(other.write_bytes),
            ..if self.cpu_us() >= other.cpu_us() {
                self
            } else {
                other
            }
        }
    }
}

impl std::ops::Add for Consumed {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            user_us: self.user_us.saturating_add(other.user_us),
            system_us: self.system_us.saturating_add(other.system_us),
            read_bytes: self.read_bytes.saturating_add(other.read_bytes),
            write_bytes: self.write_bytes.saturating_add(other.write_bytes),
        }
    }
}
