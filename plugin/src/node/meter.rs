//! One step's figures, from all that is known of it. Each source gives a lower bound, and the highest stands.

use spulse_proto::ingest::{Consumed, GpuUsage, StepUsage, step_usage::State};

use super::{cgroup::Reading, gpu::Share, note::Note};

/// What any program maps of itself and its libraries.
const USUAL_MAPPINGS: u64 = 32 << 20;

/// It is saved beside the note, since slurmd may restart while the step runs.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Meter {
    #[prost(message, required, tag = "1")]
    pub usage: StepUsage,
    /// The highest samples of the cgroup's page cache, and of the files that one process had mapped.
    #[prost(uint64, tag = "2")]
    other_peak_bytes: u64,
    #[prost(uint64, tag = "3")]
    mapped_peak_bytes: u64,
    /// The family's figure of that name.
    #[prost(message, required, tag = "4")]
    pub orphaned: Consumed,
    /// How far GPU time has been counted.
    #[prost(int64, tag = "5")]
    gpu_ms: i64,
    #[prost(int64, tag = "6")]
    pub reported_ms: i64,
    #[prost(uint64, tag = "7")]
    reported_cpu_us: u64,
    /// It is an extern step, and a process has been seen in it that Slurm did not start.
    #[prost(bool, tag = "8")]
    pub has_adopted: bool,
}

impl Meter {
    pub fn new(step: StepUsage) -> Self {
        let start_ms = step.start_ms;
        let usage = StepUsage {
            time_ms: start_ms,
            state: State::Running.into(),
            sampled: true,
            ..step
        };
        Self {
            usage,
            gpu_ms: start_ms,
            ..Self::default()
        }
    }

    pub fn consumed(&mut self, at_least: Consumed) {
        self.usage.consumed = Some(self.usage.consumed.unwrap_or_default().max(at_least));
    }

    pub fn memory(&mut self, bytes: u64) {
        self.usage.memory_bytes = bytes;
        self.usage.peak_memory_bytes = self.usage.peak_memory_bytes.max(bytes);
    }

    pub fn mapped(&mut self, bytes: u64) {
        self.mapped_peak_bytes = self.mapped_peak_bytes.max(bytes);
    }

    pub fn cgroup(&mut self, reading: Reading) {
        if let Some(consumed) = reading.consumed {
            self.consumed(consumed);
            self.usage.sampled = false;
        }
        if let Some(memory) = reading.memory {
            self.memory(memory.used);
            self.other_peak_bytes = self.other_peak_bytes.max(memory.other);
            self.usage.oom_kills = self.usage.oom_kills.max(memory.oom_kills);
        }
    }

    /// A sample stands for the time since the one before it.
    pub fn gpu(&mut self, share: Share, now_ms: i64) {
        let gpu = self.usage.gpu.get_or_insert(GpuUsage {
            busy_ms: Some(0),
            ..GpuUsage::default()
        });
        gpu.busy_ms = share.load.and(gpu.busy_ms);
        gpu.load = share.load.unwrap_or(0.0);
        gpu.peak_memory_bytes = gpu.peak_memory_bytes.max(share.memory_bytes);
        gpu.devices = gpu.devices.max(share.devices);
        self.count_gpu_until(now_ms);
    }

    /// For a step that was not expected to use GPUs. Its figures begin when it is first seen on one.
    pub fn unexpected_gpu(&mut self, share: Share, now_ms: i64) {
        if self.usage.gpu.is_none() {
            if share.devices == 0 {
                return;
            }
            self.gpu_ms = now_ms;
        }
        self.gpu(share, now_ms);
    }

    fn count_gpu_until(&mut self, time_ms: i64) {
        if let Some(GpuUsage {
            busy_ms: Some(busy_ms),
            load,
            ..
        }) = &mut self.usage.gpu
        {
            *busy_ms += ((time_ms - self.gpu_ms).max(0) as f64 * f64::from(*load)).round() as u64;
        }
        self.gpu_ms = time_ms;
    }

    /// Takes slurmstepd's last word or, if the note has none, gives the step up as lost.
    pub fn finish(&mut self, note: &Note) {
        if note.step.state() != State::Ended {
            self.usage.set_state(State::Lost);
            self.usage.sampled = true;
            return;
        }
        note.last_reading
            .into_iter()
            .for_each(|reading| self.cgroup(reading));
        self.usage.peak_memory_bytes = self.usage.peak_memory_bytes.max(self.spike(note));
        self.count_gpu_until(note.step.time_ms);
        self.usage.set_state(State::Ended);
        (self.usage.time_ms, self.usage.exit_status) = (note.step.time_ms, note.step.exit_status);
    }

    /// Memory that came and went between two samples shows in the kernel's high-water marks, but so do files.
    fn spike(&self, note: &Note) -> u64 {
        let cgroup_peak = note.last_reading.and_then(|reading| reading.memory?.peak);
        // Pages enter a cgroup's cache by being read or written.
        let Consumed {
            read_bytes,
            write_bytes,
            ..
        } = self.usage.consumed.unwrap_or_default();
        let cache = self.other_peak_bytes.max(read_bytes + write_bytes);
        let of_cgroup = cgroup_peak.unwrap_or(0).saturating_sub(cache);

        // A process that maps much may have mapped far more than any sample saw.
        let maps_little =
            self.mapped_peak_bytes <= USUAL_MAPPINGS.max(note.largest_process_bytes / 20);
        let of_process = if maps_little {
            note.largest_process_bytes
                .saturating_sub(self.mapped_peak_bytes)
        } else {
            0
        };
        of_cgroup.max(of_process.min(cgroup_peak.unwrap_or(u64::MAX)))
    }

    pub fn report(&mut self) -> StepUsage {
        let usage = &mut self.usage;
        let (cpu_us, span_ms) = (
            usage.consumed.unwrap_or_default().cpu_us(),
            usage.time_ms - self.reported_ms.max(usage.start_ms),
        );
        // Over less than a second, one tick would look like a load.
        if span_ms >= 1000 {
            usage.cpu_load = (cpu_us - self.reported_cpu_us) as f32 / (span_ms * 1000) as f32;
        }
        (self.reported_ms, self.reported_cpu_us) = (usage.time_ms, cpu_us);
        usage.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::{super::cgroup::Memory, *};

    /// The peak in MiB of a step that was sampled at 10 MiB.
    fn peak(mapped: u64, largest_process: u64, cgroup_peak: Option<u64>, read: u64) -> u64 {
        let mut meter = Meter::new(StepUsage::default());
        meter.memory(10 << 20);
        meter.mapped(mapped << 20);
        meter.consumed(Consumed {
            read_bytes: read << 20,
            ..Consumed::default()
        });
        let memory = cgroup_peak.map(|peak| Memory {
            peak: Some(peak << 20),
            ..Memory::default()
        });
        meter.finish(&Note {
            step: StepUsage {
                state: State::Ended.into(),
                ..StepUsage::default()
            },
            last_reading: Some(Reading {
                consumed: None,
                memory,
            }),
            largest_process_bytes: largest_process << 20,
            ..Note::default()
        });
        meter.usage.peak_memory_bytes >> 20
    }

    #[test]
    fn a_spike_between_samples_counts_but_files_do_not() {
        assert_eq!(peak(5, 505, None, 0), 500, "one process's spike");
        assert_eq!(peak(5, 105, Some(800), 0), 800, "eight processes' spike");
        assert_eq!(
            peak(5, 505, Some(2500), 9000),
            500,
            "a spike beside a full cache"
        );
        assert_eq!(peak(5, 15, Some(2000), 2000), 10, "a file that was read");
        assert_eq!(peak(700, 1000, None, 0), 10, "a file that was mapped");
        assert_eq!(
            peak(5, 1000, Some(10), 0),
            10,
            "a cached file that was mapped between samples"
        );
    }

    #[test]
    fn a_step_that_was_not_expected_on_a_gpu_counts_from_when_it_is_seen_there() {
        let on = |devices| Share {
            load: Some(devices as f32),
            memory_bytes: 0,
            devices,
        };
        let mut meter = Meter::new(StepUsage::default());
        meter.unexpected_gpu(on(0), 1000);
        assert_eq!(meter.usage.gpu, None);
        meter.unexpected_gpu(on(1), 60_000);
        meter.unexpected_gpu(on(1), 62_000);
        meter.unexpected_gpu(on(0), 64_000);
        assert_eq!(meter.usage.gpu.unwrap().busy_ms, Some(2000));
    }

    #[test]
    fn gpu_time_adds_up_to_the_end() {
        let mut meter = Meter::new(StepUsage::default());
        meter.gpu(
            Share {
                load: Some(0.5),
                memory_bytes: 9,
                devices: 1,
            },
            1000,
        );
        meter.gpu(
            Share {
                load: Some(2.0),
                memory_bytes: 4,
                devices: 2,
            },
            3000,
        );
        meter.finish(&Note {
            step: StepUsage {
                state: State::Ended.into(),
                time_ms: 3500,
                ..StepUsage::default()
            },
            ..Note::default()
        });
        assert_eq!(
            meter.usage.gpu,
            Some(GpuUsage {
                busy_ms: Some(5500),
                load: 2.0,
                peak_memory_bytes: 9,
                devices: 2
            })
        );
    }
}
