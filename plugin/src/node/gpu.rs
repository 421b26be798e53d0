//! GPU activity. A device is a step's own while the step has a process on it, which the driver tells and no job can forge.

use std::time::{Duration, Instant};

use prost::Message;

use crate::slurm::{nvml, process::Errand};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Message)]
pub struct Device {
    /// How much of the last moment it was busy; absent with MIG.
    #[prost(uint32, optional, tag = "1")]
    pub percent: Option<u32>,
    #[prost(message, repeated, tag = "2")]
    pub tenants: Vec<Tenant>,
}

/// A process on a device.
#[derive(Clone, PartialEq, Message)]
pub struct Tenant {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint64, tag = "2")]
    pub memory_bytes: u64,
    #[prost(uint32, optional, tag = "3")]
    pub percent: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
struct Answer {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<Device>,
}

/// One step's part of the devices at one moment.
#[derive(Debug, PartialEq)]
pub struct Share {
    /// Devices kept busy.
    pub load: Option<f32>,
    pub memory_bytes: u64,
    pub devices: u32,
}

pub fn share(devices: &[Device], is_own: impl Fn(i32) -> bool) -> Share {
    let mut share = Share {
        load: Some(0.0),
        memory_bytes: 0,
        devices: 0,
    };
    for device in devices {
        let own: Vec<_> = device
            .tenants
            .iter()
            .filter(|tenant| is_own(tenant.pid.cast_signed()))
            .collect();
        if own.is_empty() {
            continue;
        }
        let alone = own.len() == device.tenants.len();
        let percent = if alone {
            device.percent
        } else {
            own.iter().map(|tenant| tenant.percent).sum()
        };
        share.load = share
            .load
            .zip(percent)
            .map(|(load, percent)| load + percent.min(100) as f32 / 100.0);
        share.memory_bytes += own.iter().map(|tenant| tenant.memory_bytes).sum::<u64>();
        share.devices += 1;
    }
    share
}

/// Asks NVML through one child at a time, and never waits for it.
#[derive(Default)]
pub struct Probe {
    errand: Option<Errand>,
    began: Option<Instant>,
}

impl Probe {
    pub fn is_out(&self) -> bool {
        self.errand.is_some()
    }

    /// Sends a child out if the last one left more than `period` ago, and is back.
    pub fn ask(&mut self, period: Duration) {
        if self.errand.is_none() && self.began.is_none_or(|began| began.elapsed() >= period) {
            let work = || {
                Answer {
                    devices: nvml::devices().unwrap_or_default(),
                }
                .encode_to_vec()
            };
            (self.errand, self.began) = (
                Errand::start(c"spulse-gpu", work).ok(),
                Some(Instant::now()),
            );
        }
    }

    /// The devices, if a child has just come back with some.
    pub fn answer(&mut self) -> Option<Vec<Device>> {
        match self.errand.take()?.finish() {
            Ok(answer) => {
                Some(Answer::decode(&*answer).ok()?.devices).filter(|devices| !devices.is_empty())
            }
            Err(errand) => {
                if self.began.is_some_and(|began| began.elapsed() > PATIENCE) {
                    errand.kill();
                }
                self.errand = Some(errand);
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(percent: Option<u32>, tenants: &[(u32, Option<u32>)]) -> Device {
        Device {
            percent,
            tenants: tenants
                .iter()
                .map(|&(pid, percent)| Tenant {
                    pid,
                    memory_bytes: 10,
                    percent,
                })
                .collect(),
        }
    }

    #[test]
    fn a_shared_device_is_split_by_process_and_one_that_does_not_tell_is_unknown() {
        let devices = [
            device(Some(50), &[(1, None)]),
            device(Some(100), &[(1, Some(25)), (2, Some(75))]),
            device(None, &[(3, None)]),
        ];
        let of = |pid| share(&devices, |other| other == pid);
        assert_eq!(
            of(1),
            Share {
                load: Some(0.75),
                memory_bytes: 20,
                devices: 2
            }
        );
        assert_eq!(
            of(2),
            Share {
                load: Some(0.75),
                memory_bytes: 10,
                devices: 1
            }
        );
        assert_eq!(
            of(3),
            Share {
                load: None,
                memory_bytes: 10,
                devices: 1
            }
        );
        assert_eq!(
            of(4),
            Share {
                load: Some(0.0),
                memory_bytes: 0,
                devices: 0
            }
        );
    }
}
