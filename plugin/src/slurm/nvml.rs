//! NVIDIA's management library, loaded at run time. Any call may hang, so only an [`Errand`](super::process::Errand)
//! comes here, and its exit frees the devices whatever the library still holds.

use std::{
    ffi::{CStr, c_int, c_void},
    ptr,
};

use super::symbols::find_in;
use crate::{
    node::gpu::{Device, Tenant},
    status::now_ms,
};

const NOT_FOUND: c_int = 6;
const MAX_PROCESSES: usize = 256;

/// `nvmlProcessInfo_v1_t`. Later forms have changed size between drivers.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Process {
    pid: u32,
    memory: u64,
}

/// `nvmlProcessUtilizationSample_t`
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Sample {
    pid: u32,
    time_us: u64,
    /// Compute, memory, encoder and decoder.
    percent: [u32; 4],
}

type Handle = *mut c_void;
type Call = unsafe extern "C" fn() -> c_int;
type List = unsafe extern "C" fn(Handle, *mut u32, *mut Process) -> c_int;

/// Every device that answers; `None` without a library or a driver.
pub fn devices() -> Option<Vec<Device>> {
    // SAFETY: the signatures are those of nvml.h.
    unsafe {
        let library = libc::dlopen(c"libnvidia-ml.so.1".as_ptr(), libc::RTLD_LAZY).as_mut()?;
        let count =
            find_in::<unsafe extern "C" fn(*mut u32) -> c_int>(library, c"nvmlDeviceGetCount_v2")?;
        let open = find_in::<unsafe extern "C" fn(u32, *mut Handle) -> c_int>(
            library,
            c"nvmlDeviceGetHandleByIndex_v2",
        )?;
        let mut total = 0;
        if find_in::<Call>(library, c"nvmlInit_v2")?() != 0 || count(&mut total) != 0 {
            return None;
        }
        let devices = (0..total).filter_map(|index| {
            let mut handle = ptr::null_mut();
            (open(index, &mut handle) == 0).then(|| device(library, handle))?
        });
        let devices: Vec<_> = devices.collect();
        find_in::<Call>(library, c"nvmlShutdown")?();
        Some(devices).filter(|devices| !devices.is_empty())
    }
}

/// # Safety
/// `library` must be NVML, initialised, and `handle` one of its devices.
unsafe fn device(library: *mut c_void, handle: Handle) -> Option<Device> {
    type Rates = unsafe extern "C" fn(Handle, *mut [u32; 2]) -> c_int;
    type Samples = unsafe extern "C" fn(Handle, *mut Sample, *mut u32, u64) -> c_int;
    // SAFETY: the signatures are those of nvml.h, and each count is its buffer's length.
    unsafe {
        let list = |name: &CStr| {
            let (mut processes, mut count) = (
                vec![Process::default(); MAX_PROCESSES],
                MAX_PROCESSES as u32,
            );
            let listed =
                find_in::<List>(library, name)?(handle, &mut count, processes.as_mut_ptr()) == 0;
            processes.truncate(count as usize);
            listed.then_some(processes)
        };
        let mut processes = list(c"nvmlDeviceGetComputeRunningProcesses")?;
        processes.extend(list(c"nvmlDeviceGetGraphicsRunningProcesses").unwrap_or_default());
        processes.sort_by_key(|process| process.pid);
        processes.dedup_by_key(|process| process.pid);

        let mut rates = [0; 2];
        let rated =
            find_in::<Rates>(library, c"nvmlDeviceGetUtilizationRates")?(handle, &mut rates) == 0;
        let samples =
            find_in::<Samples>(library, c"nvmlDeviceGetProcessUtilization").and_then(|read| {
                let (mut samples, mut count) =
                    (vec![Sample::default(); MAX_PROCESSES], MAX_PROCESSES as u32);
                match read(
                    handle,
                    samples.as_mut_ptr(),
                    &mut count,
                    (now_ms() as u64).saturating_sub(1000) * 1000,
                ) {
                    0 => samples.truncate(count as usize),
                    NOT_FOUND => samples.clear(),
                    _ => return None,
                }
                Some(samples)
            });
        let tenant = |process: &Process| Tenant {
            pid: process.pid,
            // All ones stands for "not available".
            memory_bytes: if process.memory == u64::MAX {
                0
            } else {
                process.memory
            },
            percent: samples.as_ref().map(|samples| {
                let own = samples.iter().filter(|sample| sample.pid == process.pid);
                own.max_by_key(|sample| sample.time_us)
                    .map_or(0, |sample| sample.percent[0])
            }),
        };
        Some(Device {
            percent: rated.then_some(rates[0]),
            tenants: processes.iter().map(tenant).collect(),
        })
    }
}
