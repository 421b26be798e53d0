//! Notes a fatal fault in our own code, so that the next start can stay out of harm's way.
//!
//! A mark on disk around each read would put I/O into the hook. A signal handler costs nothing until the fault.

use std::{
    ffi::{c_int, c_void},
    fs::File,
    mem,
    os::fd::IntoRawFd,
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicI32, AtomicUsize, Ordering::Relaxed},
    },
};

/// The signals that a thread's own instructions raise. Slurm handles none of them.
pub const FAULTS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

/// The threads that are running our code. The first place is the hook's, which Slurm calls one at a time.
/// Thread-local storage won't do: in a loaded library its first use allocates, which a signal handler must not.
static INSIDE: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; 16];
static RECORD: AtomicI32 = AtomicI32::new(-1);
static BEFORE: OnceLock<[libc::sigaction; 4]> = OnceLock::new();

/// While it lives, a fault on this thread is ours.
pub struct Inside(&'static AtomicUsize);

impl Inside {
    pub fn hook() -> Self {
        INSIDE[0].store(this_thread(), Relaxed);
        Self(&INSIDE[0])
    }

    pub fn thread() -> Option<Self> {
        INSIDE[1..]
            .iter()
            .find(|place| {
                place
                    .compare_exchange(0, this_thread(), Relaxed, Relaxed)
                    .is_ok()
            })
            .map(Self)
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        self.0.store(0, Relaxed);
    }
}

fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// From now on, each fault of ours appends a line with its time to `record`. The process dies as it would have.
pub fn watch(record: File) {
    BEFORE.get_or_init(|| {
        RECORD.store(record.into_raw_fd(), Relaxed);
        // SAFETY: zeros are a valid sigaction, and the handler makes only calls that are safe in one.
        FAULTS.map(|signal| unsafe {
            let (mut action, mut before): (libc::sigaction, _) = (mem::zeroed(), mem::zeroed());
            action.sa_sigaction =
                on_fault as extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESETHAND;
            libc::sigaction(signal, &action, &mut before);
            before
        })
    });
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: time, write, sigaction and raise are safe in a handler, and the kernel passes a valid `info`.
    unsafe {
        if INSIDE
            .iter()
            .any(|place| place.load(Relaxed) == this_thread())
        {
            let (mut line, mut time) = ([b'\n'; 11], libc::time(ptr::null_mut()));
            for digit in line[..10].iter_mut().rev() {
                (*digit, time) = (b'0' + (time % 10) as u8, time / 10);
            }
            libc::write(RECORD.load(Relaxed), line.as_ptr().cast(), line.len());
        }
        if let Some((before, _)) = BEFORE
            .get()
            .and_then(|all| all.iter().zip(FAULTS).find(|&(_, fault)| fault == signal))
        {
            libc::sigaction(signal, before, ptr::null_mut());
        }
        // A real fault happens again on return, which leaves the right place in the core file. One that was sent does not.
        if (*info).si_code <= 0 {
            libc::raise(signal);
        }
    }
}
