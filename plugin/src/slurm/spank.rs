//! What slurmd and slurmstepd call. Each function contains its own panics and reports success, so no job fails by us.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    path::PathBuf,
};

use super::{
    Release, Settings,
    memory::{array, text},
    symbols::find,
    sys,
};
use crate::{
    node::{agent, step},
    status::contain,
};

/// The step that slurmstepd is running. It is valid during one callback.
pub struct Spank(*mut c_void);

/// What the plugin needs from the configuration of slurmd, which slurmstepd has too.
pub struct Slurmd {
    pub node: String,
    pub spool_folder: PathBuf,
    pub threads_per_core: u32,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn slurm_spank_init(
    handle: *mut c_void,
    count: c_int,
    words: *const *const c_char,
) -> c_int {
    contain("the SPANK plugin", || match context() {
        sys::S_CTX_SLURMD | sys::S_CTX_REMOTE
            if super::switch::host_switch().is_some_and(|switch| switch.exists()) => {}
        sys::S_CTX_SLURMD => match Slurmd::read() {
            Some(slurmd) => {
                // SAFETY: Slurm passes the words of our line in plugstack.conf.
                let words: Vec<_> = unsafe {
                    array(words, count as u32)
                        .iter()
                        .map(|&word| text(word))
                        .collect()
                };
                agent::start(slurmd, Settings::read().cluster, &words);
            }
            None => super::host::log_error(&format!(
                "built for Slurm {}, whose records differ from those of this {}. No usage is measured; rebuild it",
                Release::BUILT,
                Release::running()
            )),
        },
        sys::S_CTX_REMOTE => Slurmd::read()
            .into_iter()
            .for_each(|slurmd| step::begin(&Spank(handle), &slurmd)),
        _ => {}
    });
    0
}

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_task_post_fork(
    handle: *mut c_void,
    _: c_int,
    _: *const *const c_char,
) -> c_int {
    contain("the SPANK plugin", || step::task_forked(&Spank(handle)));
    0
}

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_task_exit(
    handle: *mut c_void,
    _: c_int,
    _: *const *const c_char,
) -> c_int {
    contain("the SPANK plugin", || step::task_exited(&Spank(handle)));
    0
}

/// srun, sbatch and salloc call it too, and have no step.
#[unsafe(no_mangle)]
extern "C" fn slurm_spank_exit(_: *mut c_void, _: c_int, _: *const *const c_char) -> c_int {
    contain("the SPANK plugin", step::end);
    0
}

fn context() -> sys::spank_context {
    // SAFETY: that is its signature in spank.h.
    unsafe {
        find::<unsafe extern "C" fn() -> sys::spank_context>(c"spank_context")
            .map_or(sys::S_CTX_ERROR, |f| f())
    }
}

impl Slurmd {
    /// `None` if this build can't be sure of the record's layout.
    fn read() -> Option<Self> {
        // SAFETY: both daemons allocate `conf` with Slurm's allocator, and no field is read unless its size is right.
        unsafe {
            let conf = (*find::<*const *const sys::slurmd_conf_t>(c"conf")?).as_ref()?;
            let size = find::<unsafe extern "C" fn(*const c_void) -> usize>(c"xsize")?;
            let fits = Release::running().same_major(Release::BUILT)
                && size((&raw const *conf).cast()) == size_of_val(conf);
            fits.then(|| Self {
                node: text(conf.node_name),
                spool_folder: text(conf.spooldir).into(),
                threads_per_core: conf.threads.max(1).into(),
            })
        }
    }
}

macro_rules! items {
    ($($name:ident = $item:ident as $type:ty;)*) => {$(
        pub fn $name(&self) -> Option<$type> {
            // SAFETY: spank.h gives the item this type.
            unsafe { self.item(sys::$item) }
        }
    )*};
}

impl Spank {
    items! {
        job_id = S_JOB_ID as u32;
        step_id = S_JOB_STEPID as u32;
        uid = S_JOB_UID as u32;
        array_job_id = S_JOB_ARRAY_ID as u32;
        array_task_id = S_JOB_ARRAY_TASK_ID as u32;
        tasks = S_JOB_LOCAL_TASK_COUNT as u32;
        step_cpus = S_JOB_NCPUS as u16;
        job_memory_mib = S_JOB_ALLOC_MEM as u64;
        task_pid = S_TASK_PID as i32;
        task_status = S_TASK_EXIT_STATUS as i32;
    }

    /// The job's cores on this node, as in `0-3,8`.
    pub fn job_cores(&self) -> String {
        // SAFETY: the item is a string, or null.
        unsafe {
            self.item(sys::S_JOB_ALLOC_CORES)
                .map(|cores| text(cores))
                .unwrap_or_default()
        }
    }

    /// A variable of the job's environment. `None` if it is unset, or longer than a number can be.
    pub fn variable(&self, name: &CStr) -> Option<String> {
        type Get = unsafe extern "C" fn(*mut c_void, *const c_char, *mut c_char, c_int) -> c_int;
        let mut value = [0; 64];
        // SAFETY: it writes no more than the length given, and ends the text with NUL when it reports success.
        unsafe {
            let get = find::<Get>(c"spank_getenv")?;
            let length = value.len() as c_int;
            let status = get(self.0, name.as_ptr(), value.as_mut_ptr(), length);
            (status == 0).then(|| text(value.as_ptr()))
        }
    }

    /// # Safety
    /// `T` must be the item's type.
    unsafe fn item<T>(&self, item: sys::spank_item) -> Option<T> {
        let mut value = std::mem::MaybeUninit::<T>::zeroed();
        // SAFETY: Slurm fills the value when it reports success.
        unsafe {
            let get = find::<unsafe extern "C" fn(*mut c_void, sys::spank_item, ...) -> c_int>(
                c"spank_get_item",
            )?;
            (get(self.0, item, value.as_mut_ptr()) == 0).then(|| value.assume_init())
        }
    }
}
