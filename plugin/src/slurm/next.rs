//! The site's own jobcomp plugin, which gets every call after us. Arguments pass through unread, so this works in any release.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    path::Path,
    ptr,
    sync::atomic::{AtomicPtr, Ordering::SeqCst},
};

use super::{Release, Settings, memory::text, symbols::find_in};
use crate::{
    options::Options,
    status::{self, Topic},
};

// Slurm makes all of these calls under one mutex.
static HANDLE: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static JOB_END: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static JOB_START: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// Loads it if the options name one. A failure is logged, and Slurm goes on without it.
pub fn load() {
    if !HANDLE.load(SeqCst).is_null() {
        return;
    }
    let settings = Settings::read();
    let Some(name) = Options::parse(settings.parameters.split(',')).0.next else {
        return;
    };
    match open(&settings.plugin_folders, &name) {
        Ok(handle) => {
            HANDLE.store(handle, SeqCst);
            JOB_END.store(
                symbol(c"jobcomp_p_record_job_end")
                    .or(symbol(c"jobcomp_p_log_record"))
                    .unwrap_or_default(),
                SeqCst,
            );
            JOB_START.store(
                symbol(c"jobcomp_p_record_job_start").unwrap_or_default(),
                SeqCst,
            );
            status::clear(Topic::Next);
        }
        Err(cause) => status::raise(
            Topic::Next,
            format!("jobcomp/{name} gets no jobs: {cause}. Mend next= in JobCompParams"),
        ),
    }
}

/// Does what Slurm's own loader would.
fn open(folders: &str, name: &str) -> Result<*mut c_void, String> {
    let mut paths = folders
        .split(':')
        .map(|folder| format!("{folder}/jobcomp_{name}.so"));
    let path = paths
        .find(|path| Path::new(path).is_file())
        .ok_or("it is not in PluginDir")?;
    let path = CString::new(path).map_err(|error| error.to_string())?;
    // SAFETY: it is a plugin from Slurm's own folder, whose symbols have the types that Slurm requires.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
        if handle.is_null() {
            return Err(text(libc::dlerror()));
        }
        if find_in::<*const u32>(handle, c"plugin_version").map(|version| Release(*version))
            != Some(Release::running())
        {
            return Err(format!("it was not built for Slurm {}", Release::running()));
        }
        if find_in::<unsafe extern "C" fn() -> c_int>(handle, c"init")
            .is_some_and(|init| init() != 0)
        {
            return Err("it failed to start".into());
        }
        Ok(handle)
    }
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    let handle = HANDLE.load(SeqCst);
    if handle.is_null() {
        return None;
    }
    // SAFETY: only the address is taken here.
    unsafe { find_in(handle, name) }
}

/// Calls one of its functions. Those with fewer parameters ignore the rest, as the C calling conventions allow.
///
/// # Safety
/// The arguments must be those that Slurm passed to our function of the same name.
unsafe fn call<R>(function: *mut c_void, first: *mut c_void, second: u32) -> Option<R> {
    // SAFETY: passed on to the caller.
    unsafe {
        let function = std::mem::transmute::<
            *mut c_void,
            Option<unsafe extern "C" fn(*mut c_void, u32) -> R>,
        >(function);
        function.map(|function| function(first, second))
    }
}

/// # Safety
/// As for [`call`].
pub unsafe fn set_location(location: *mut c_char) {
    // SAFETY: passed on to the caller.
    let result = symbol(c"jobcomp_p_set_location")
        .and_then(|set| unsafe { call::<c_int>(set, location.cast(), 0) });
    if result.is_some_and(|result| result != 0) {
        status::raise(
            Topic::Next,
            "the next jobcomp plugin can't use JobCompLoc; see its own message above".into(),
        );
    }
}

/// # Safety
/// As for [`call`].
pub unsafe fn job_end(job: *mut c_void, event: u32) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe { call(JOB_END.load(SeqCst), job, event) }.unwrap_or(0)
}

/// # Safety
/// As for [`call`].
pub unsafe fn job_start(job: *mut c_void, event: u32) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe { call(JOB_START.load(SeqCst), job, event) }.unwrap_or(0)
}

/// # Safety
/// As for [`call`].
pub unsafe fn get_jobs(conditions: *mut c_void) -> Option<*mut c_void> {
    // SAFETY: passed on to the caller.
    unsafe { call(symbol(c"jobcomp_p_get_jobs")?, conditions, 0) }
}

pub fn unload() {
    let fini = symbol(c"fini");
    let handle = HANDLE.swap(ptr::null_mut(), SeqCst);
    JOB_END.store(ptr::null_mut(), SeqCst);
    JOB_START.store(ptr::null_mut(), SeqCst);
    // SAFETY: fini takes nothing, and nothing calls into the plugin after it.
    unsafe {
        fini.and_then(|fini| call::<()>(fini, ptr::null_mut(), 0));
        if !handle.is_null() {
            libc::dlclose(handle);
        }
    }
}
