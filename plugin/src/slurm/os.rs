//! What the plugin needs from the C library, and the standard library lacks.

use std::{
    ffi::{CString, c_char, c_int},
    io,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr, thread,
    time::Duration,
};

use super::{crash, memory::text};
use crate::status::{self, Topic};

/// Starts a thread that takes none of the host's signals, and whose panic ends only itself. It is never joined.
pub fn spawn(name: &'static str, work: impl FnOnce() + Send + 'static) {
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // A new thread inherits the mask, so this leaves no moment in which a signal could reach it.
    // SAFETY: sigfillset fills `blocked`, and pthread_sigmask fills `before`.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in crash::FAULTS {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let spawned = thread::Builder::new().name(name.into()).spawn(move || {
        let _ours = crash::Inside::thread();
        status::contain(name, work);
    });
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    if let Err(error) = spawned {
        status::raise(
            Topic::Panic,
            format!(
                "can't start the thread {name}: {error}. Raise the daemon's limits and restart it"
            ),
        );
    }
}

/// The free and total bytes of the file system that holds `path`.
pub fn disk_space(path: &Path) -> io::Result<(u64, u64)> {
    let (path, mut stats) = (
        CString::new(path.as_os_str().as_bytes())?,
        MaybeUninit::uninit(),
    );
    // SAFETY: statvfs fills `stats` when it succeeds.
    let stats = unsafe {
        (libc::statvfs(path.as_ptr(), stats.as_mut_ptr()) == 0).then(|| stats.assume_init())
    };
    stats
        .map(|stats| {
            (
                stats.f_bavail * stats.f_frsize,
                stats.f_blocks * stats.f_frsize,
            )
        })
        .ok_or_else(io::Error::last_os_error)
}

/// The CPU time that this thread has used.
pub fn thread_time() -> Duration {
    clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The time since the epoch. The hook always runs cold, and the standard library's clocks span several pages of code.
#[inline(always)]
pub fn wall_time() -> Duration {
    clock(libc::CLOCK_REALTIME)
}

#[inline(always)]
fn clock(which: libc::clockid_t) -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: it only fills `time`.
    unsafe { libc::clock_gettime(which, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Without its domain, as Slurm writes it.
pub fn host_name() -> String {
    let mut name = [0; 256];
    // SAFETY: the last byte stays NUL.
    let name = unsafe {
        libc::gethostname(name.as_mut_ptr(), name.len() - 1);
        text(name.as_ptr())
    };
    name.split('.').next().unwrap_or_default().to_owned()
}

pub fn user_name(uid: u32) -> Option<String> {
    look_up(libc::getpwuid_r, uid, |user| user.pw_name)
}

pub fn group_name(gid: u32) -> Option<String> {
    look_up(libc::getgrgid_r, gid, |group| group.gr_name)
}

fn look_up<T>(
    get: unsafe extern "C" fn(u32, *mut T, *mut c_char, usize, *mut *mut T) -> c_int,
    id: u32,
    name: fn(&T) -> *mut c_char,
) -> Option<String> {
    // A group's entry lists its members, so it can be large.
    for size in [4 << 10, 256 << 10, 8 << 20] {
        let (mut entry, mut buffer, mut found) = (
            MaybeUninit::uninit(),
            Vec::with_capacity(size),
            ptr::null_mut(),
        );
        // SAFETY: `found` is null, or points to the entry, whose strings are in the buffer.
        unsafe {
            if get(
                id,
                entry.as_mut_ptr(),
                buffer.as_mut_ptr(),
                size,
                &mut found,
            ) != libc::ERANGE
            {
                return found.as_ref().map(|entry| text(name(entry)));
            }
        }
    }
    None
}
