//! How a field that is declared with `numbers` becomes 32-bit values.
//!
//! An optional value is stored plus one, so that 0 means absent. A 64-bit value takes two columns, the low half first.

use super::measured::Figures;
use crate::model::{Source, Used};

/// A type that takes `N` columns.
pub trait Numbers<const N: usize> {
    fn to_columns(self) -> [u32; N];

    fn from_columns(columns: [u32; N]) -> Self;
}

impl Numbers<1> for u32 {
    fn to_columns(self) -> [u32; 1] {
        [self]
    }

    fn from_columns([value]: [u32; 1]) -> Self {
        value
    }
}

impl Numbers<1> for Option<u32> {
    fn to_columns(self) -> [u32; 1] {
        [self.map_or(0, |value| value.saturating_add(1))]
    }

    fn from_columns([value]: [u32; 1]) -> Self {
        value.checked_sub(1)
    }
}

impl Numbers<2> for u64 {
    fn to_columns(self) -> [u32; 2] {
        [self as u32, (self >> 32) as u32]
    }

    fn from_columns([low, high]: [u32; 2]) -> Self {
        u64::from(low) | u64::from(high) << 32
    }
}

impl Numbers<2> for Option<u64> {
    fn to_columns(self) -> [u32; 2] {
        self.map_or(0, |value| value.saturating_add(1)).to_columns()
    }

    fn from_columns(columns: [u32; 2]) -> Self {
        u64::from_columns(columns).checked_sub(1)
    }
}

impl Numbers<6> for Used {
    fn to_columns(self) -> [u32; 6] {
        let Used {
            cpu_ms,
            peak_memory_mib,
            gpu_ms,
        } = self;
        let [cpu, cpu_high] = cpu_ms.to_columns();
        let [memory, memory_high] = peak_memory_mib.to_columns();
        let [gpu, gpu_high] = gpu_ms.to_columns();
        [cpu, cpu_high, memory, memory_high, gpu, gpu_high]
    }

    fn from_columns([cpu, cpu_high, memory, memory_high, gpu, gpu_high]: [u32; 6]) -> Self {
        Used {
            cpu_ms: Numbers::from_columns([cpu, cpu_high]),
            peak_memory_mib: Numbers::from_columns([memory, memory_high]),
            gpu_ms: Numbers::from_columns([gpu, gpu_high]),
        }
    }
}

impl Numbers<1> for Option<Figures> {
    fn to_columns(self) -> [u32; 1] {
        self.map(|Figures(bits)| bits).to_columns()
    }

    fn from_columns(columns: [u32; 1]) -> Self {
        Option::<u32>::from_columns(columns).map(Figures)
    }
}

impl Numbers<1> for Source {
    fn to_columns(self) -> [u32; 1] {
        [source_code(self)]
    }

    fn from_columns([code]: [u32; 1]) -> Self {
        match code {
            0 => Source::Controller,
            1 => Source::Node,
            code => Source::Import(code - 2),
        }
    }
}

/// A source's value in its column. Imports come last, so a block's range of values shows whether it has any.
pub fn source_code(source: Source) -> u32 {
    match source {
        Source::Controller => 0,
        Source::Node => 1,
        Source::Import(number) => number.saturating_add(2),
    }
}
