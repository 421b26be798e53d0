//! What Slurm calls. Each function contains its own panics and reports success: from 23.02, a failure stops slurmctld.

#![allow(non_upper_case_globals)]

use std::{
    ffi::{c_char, c_int, c_void},
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use super::{Controller, Release, Settings, crash, host, next, os, symbols::Symbols};
use crate::{
    controller::Side,
    status::{self, contain},
};

#[unsafe(no_mangle)]
static plugin_name: [u8; 7] = *b"Spulse\0";

/// Slurm finds a jobcomp plugin by its file name alone, so one library can claim the type that SPANK requires.
#[unsafe(no_mangle)]
static plugin_type: [u8; 6] = *b"spank\0";

#[unsafe(no_mangle)]
static plugin_version: AtomicU32 = AtomicU32::new(Release::BUILT.0);

/// Slurm reads the version after loading us, and would refuse to start after an upgrade. So we claim the running
/// release, and take on the duty of reading nothing that may have changed.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        host::log_troubles();
        contain("loading", || {
            plugin_version.store(Release::running().0, Relaxed)
        });
    }
    on_load
};

/// Lives on after `fini`, since a backup controller takes control again in the same process.
static SIDE: OnceLock<&'static Side> = OnceLock::new();
static HOOK_PANICKED: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
extern "C" fn init() -> c_int {
    contain("start-up", || {
        if host::in_slurmctld() {
            set_in_control(
                SIDE.get_or_init(|| Side::start(&Settings::read(), controller())),
                true,
            );
        }
    });
    0
}

/// The controller, or why it must not be touched.
fn controller() -> Result<&'static Controller, String> {
    if !Release::running().same_major(Release::BUILT) {
        return Err("it is another major release".into());
    }
    let symbols = Symbols::find().map_err(|name| format!("it has no {name}"))?;
    Ok(Box::leak(Box::new(Controller::new(symbols))))
}

fn set_in_control(side: &Side, in_control: bool) {
    side.in_control.store(in_control, Relaxed);
    if let Some(controller) = side.controller {
        controller.set_in_control(in_control);
    }
}

/// Waits for nothing: Slurm holds a mutex meanwhile that the end hook takes under the job lock.
#[unsafe(no_mangle)]
extern "C" fn fini() -> c_int {
    contain("shutdown", || {
        if let Some(side) = SIDE.get() {
            set_in_control(side, false);
        }
        next::unload();
    });
    0
}

/// Only 22.05 passes a location. It is handed on unread.
#[unsafe(no_mangle)]
unsafe extern "C" fn jobcomp_p_set_location(location: *mut c_char) -> c_int {
    contain("loading the next plugin", || {
        next::load();
        // SAFETY: the argument is Slurm's.
        unsafe { next::set_location(location) };
    });
    0
}

/// The end hook's name up to 24.11.
#[unsafe(no_mangle)]
unsafe extern "C" fn jobcomp_p_log_record(job: *mut c_void) -> c_int {
    // SAFETY: the argument is Slurm's.
    unsafe { job_end(job, 0) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn jobcomp_p_record_job_end(job: *mut c_void, event: u32) -> c_int {
    // SAFETY: the arguments are Slurm's.
    unsafe { job_end(job, event) }
}

/// # Safety
/// `job` must be a job record, and the job write lock held.
unsafe fn job_end(job: *mut c_void, event: u32) -> c_int {
    if let Some(side) = SIDE.get().filter(|_| !HOOK_PANICKED.load(Relaxed)) {
        let (began, _ours) = (os::wall_time(), crash::Inside::hook());
        let outcome = contain("the end hook", || {
            let Some(controller) = side.controller else {
                return;
            };
            // SAFETY: passed on to the caller.
            if let Some(job) = unsafe { controller.hooked(job.cast()) } {
                side.job_ended(job, began.as_millis() as i64);
            }
        });
        HOOK_PANICKED.store(outcome.is_none(), Relaxed);
        status::HOOK_CALLS.add(1);
        status::HOOK_NS.add(os::wall_time().saturating_sub(began).as_nanos() as u64);
    }
    // SAFETY: passed on to the caller.
    unsafe { next::job_end(job, event) }
}

/// Starts are left to the sweep, as on the releases before 25.05 that lack this hook. Their times are exact either way.
#[unsafe(no_mangle)]
unsafe extern "C" fn jobcomp_p_record_job_start(job: *mut c_void, event: u32) -> c_int {
    // SAFETY: the arguments are Slurm's.
    unsafe { next::job_start(job, event) }
}

/// For `sacct --completion`.
#[unsafe(no_mangle)]
unsafe extern "C" fn jobcomp_p_get_jobs(conditions: *mut c_void) -> *mut c_void {
    if contain("answering spulse doctor", crate::doctor::answer) == Some(true) {
        return std::ptr::null_mut();
    }
    let jobs = contain("listing jobs", || {
        next::load();
        // SAFETY: the argument is Slurm's.
        unsafe { next::get_jobs(conditions) }
    });
    jobs.flatten().unwrap_or_else(|| {
        host::log_error("sacct can't read this history; use spulse report or spulse export");
        std::ptr::null_mut()
    })
}
