//! Slurm's lists of trackable resources, as in `cpu=4,gres/gpu:a100=1,mem=8G`.

use crate::values::{MIB, before, count, digits, mebibytes, pairs};

#[derive(Default)]
pub struct Tres {
    pub cpus: Option<u32>,
    pub nodes: Option<u32>,
    pub memory_mib: Option<u64>,
    pub billing: Option<u32>,
    pub gpus: u32,
}

impl Tres {
    /// Reads a list, and appends its types of GPU to `gpu_types`.
    #[inline]
    pub fn read(text: &str, gpu_types: &mut String) -> Option<Self> {
        let (mut tres, mut untyped, mut typed) = (Self::default(), None, 0_u32);
        for (name, value) in pairs(text, b',') {
            match name {
                "cpu" => tres.cpus = Some(count(value)?),
                "node" => tres.nodes = Some(count(value)?),
                "mem" => tres.memory_mib = Some(mebibytes(value, MIB)?),
                "billing" => tres.billing = count(value),
                "gres/gpu" => untyped = Some(count(value)?),
                _ => {
                    if let Some(kind) = name.strip_prefix("gres/gpu:") {
                        typed = typed.saturating_add(count(value)?);
                        add_type(gpu_types, kind);
                    }
                }
            }
        }
        tres.gpus = untyped.unwrap_or(typed);
        Some(tres)
    }
}

/// The GPUs in the older form, `gpu:2` or `gpu:k80:2(IDX:0-1)`.
pub fn gres_gpus(text: &str, gpu_types: &mut String) -> u32 {
    let mut gpus = 0_u32;
    for item in text.split(',') {
        let item = before(item, b'(')
            .trim_start_matches("gres:")
            .trim_start_matches("gres/");
        let mut parts = item.split([':', '=']);
        if parts.next() == Some("gpu") {
            let mut number = 1;
            for part in parts {
                match digits(part) {
                    Some(value) => number = value,
                    None => add_type(gpu_types, part),
                }
            }
            gpus = gpus.saturating_add(number);
        }
    }
    gpus
}

fn add_type(gpu_types: &mut String, kind: &str) {
    if !gpu_types.is_empty() {
        gpu_types.push(',');
    }
    gpu_types.push_str(kind);
}
