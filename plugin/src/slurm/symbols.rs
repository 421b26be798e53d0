//! Slurm's functions and variables, found by name in the running process.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    mem,
    ptr::NonNull,
};

use super::sys::*;

/// The address of a symbol in `handle`, which may be `RTLD_DEFAULT`.
///
/// # Safety
/// `T` must be the symbol's function pointer type, or a pointer to its variable's type.
pub unsafe fn find_in<T: Copy>(handle: *mut c_void, name: &CStr) -> Option<T> {
    const { assert!(size_of::<T>() == size_of::<*mut c_void>()) };
    // SAFETY: the name ends in NUL, and the caller vouches for the type, which has a pointer's size.
    unsafe {
        NonNull::new(libc::dlsym(handle, name.as_ptr()))
            .map(|address| mem::transmute_copy(&address))
    }
}

/// # Safety
/// As for [`find_in`].
pub unsafe fn find<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: passed on to the caller.
    unsafe { find_in(libc::RTLD_DEFAULT, name) }
}

#[cfg(not(slurm_26_05))]
pub type JobKey = u32;
#[cfg(slurm_26_05)]
pub type JobKey = slurm_step_id_t;

macro_rules! symbols {
    (functions { $($function:ident($($argument:ty),*) $(-> $result:ty)?;)* } others { $($field:ident = $name:expr => $type:ty;)* }) => {
        pub struct Symbols {
            $(pub $function: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub $field: $type,)*
        }

        // The compiler compares each signature with the header's. Unused constants leave no reference to link.
        $(const _: unsafe extern "C" fn($($argument),*) $(-> $result)? = $function;)*

        impl Symbols {
            /// Fails with the name of a symbol that is missing.
            pub fn find() -> Result<Self, &'static str> {
                // SAFETY: the functions' types are checked above, and the others' are those of Slurm's headers.
                unsafe {
                    Ok(Self {
                        $($function: named(concat!(stringify!($function), "\0"))?,)*
                        $($field: named($name)?,)*
                    })
                }
            }
        }
    };
}

/// # Safety
/// As for [`find_in`].
unsafe fn named<T: Copy>(name: &'static str) -> Result<T, &'static str> {
    // SAFETY: passed on to the caller.
    CStr::from_bytes_with_nul(name.as_bytes())
        .ok()
        .and_then(|name| unsafe { find(name) })
        .ok_or(name.trim_end_matches('\0'))
}

symbols! {
    functions {
        lock_slurmctld(slurmctld_lock_t);
        unlock_slurmctld(slurmctld_lock_t);
        assoc_mgr_lock(*mut assoc_mgr_lock_t);
        assoc_mgr_unlock(*mut assoc_mgr_lock_t);
        assoc_mgr_fill_in_assoc(*mut c_void, *mut slurmdb_assoc_rec_t, c_int, *mut *mut slurmdb_assoc_rec_t, bool) -> c_int;
        priority_g_set_assoc_usage(*mut slurmdb_assoc_rec_t);
        find_job_record(u32) -> *mut job_record_t;
        next_node(*mut c_int) -> *mut node_record_t;
        list_count(*mut xlist) -> c_int;
        list_peek(*mut xlist) -> *mut c_void;
        list_for_each_ro(*mut xlist, ListForF, *mut c_void) -> c_int;
        list_iterator_create(*mut xlist) -> *mut listIterator;
        list_next(*mut listIterator) -> *mut c_void;
        list_iterator_destroy(*mut listIterator);
        reservation_flags_string(*mut reserve_info_t) -> *mut c_char;
        slurm_ping(c_int) -> c_int;
        slurm_get_statistics(*mut *mut stats_info_response_msg_t, *mut stats_info_request_msg_t) -> c_int;
        slurm_free_stats_response_msg(*mut stats_info_response_msg_t);
        slurm_load_job(*mut *mut job_info_msg_t, JobKey, u16) -> c_int;
        slurm_load_jobs(time_t, *mut *mut job_info_msg_t, u16) -> c_int;
        slurm_free_job_info_msg(*mut job_info_msg_t);
        slurm_load_node(time_t, *mut *mut node_info_msg_t, u16) -> c_int;
        slurm_load_node_single(*mut *mut node_info_msg_t, *mut c_char, u16) -> c_int;
        slurm_free_node_info_msg(*mut node_info_msg_t);
        slurm_load_partitions(time_t, *mut *mut partition_info_msg_t, u16) -> c_int;
        slurm_free_partition_info_msg(*mut partition_info_msg_t);
        slurm_load_reservations(time_t, *mut *mut reserve_info_msg_t) -> c_int;
        slurm_free_reservation_info_msg(*mut reserve_info_msg_t);
        slurm_load_licenses(time_t, *mut *mut license_info_msg_t, u16) -> c_int;
        slurm_free_license_info_msg(*mut license_info_msg_t);
    }
    others {
        xsize = "xsize\0" => unsafe extern "C" fn(*const c_void) -> usize;
        xfree = "slurm_xfree\0" => unsafe extern "C" fn(*mut *mut c_char);
        // Their results are `const` on some releases only.
        reason_name = if cfg!(slurm_24_05) { "job_state_reason_string\0" } else { "job_reason_string\0" }
            => unsafe extern "C" fn(u32) -> *const c_char;
        node_state_name = "node_state_string\0" => unsafe extern "C" fn(u32) -> *const c_char;
        rpc_name = "rpc_num2string\0" => unsafe extern "C" fn(u16) -> *const c_char;

        conf = "slurm_conf\0" => *const slurm_conf_t;
        daemon = "slurmctld_config\0" => *const slurmctld_config_t;
        own_index = "backup_inx\0" => *const c_int;
        last_job_update = "last_job_update\0" => *const time_t;
        last_node_update = "last_node_update\0" => *const time_t;
        jobs = "job_list\0" => *const *mut xlist;
        partitions = "part_list\0" => *const *mut xlist;
        reservations = "resv_list\0" => *const *mut xlist;
        licenses = if cfg!(slurm_23_02) { "cluster_license_list\0" } else { "license_list\0" } => *const *mut xlist;
        associations = "assoc_mgr_assoc_list\0" => *const *mut xlist;
        qos = "assoc_mgr_qos_list\0" => *const *mut xlist;
        users = "assoc_mgr_user_list\0" => *const *mut xlist;
        tres_names = "assoc_mgr_tres_name_array\0" => *const *const *const c_char;
        tres_count = "g_tres_count\0" => *const u32;
    }
}

// SAFETY: these are addresses of process-wide functions and variables. Each use says which lock makes it safe.
unsafe impl Send for Symbols {}
// SAFETY: as above.
unsafe impl Sync for Symbols {}
