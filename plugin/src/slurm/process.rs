//! The node's own processes: starting them, and what they wait for.

use std::{
    ffi::{CStr, CString, c_char, c_int},
    fs::{self, File},
    io::{self, PipeReader, Read, Write},
    mem,
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    ptr,
    time::Duration,
};

use spulse_proto::ingest::Consumed;

use crate::status::contain;

/// Runs `work` in a process of its own, which is nobody's child and takes no signals.
///
/// A thread would not do: up to 24.05, slurmd forks into the background after it has loaded us.
pub fn detach(name: &'static CStr, work: impl FnOnce(Lifeline)) -> io::Result<()> {
    let (host, held) = io::pipe()?;
    let between = fork(|| {
        let _ = fork(|| {
            // SAFETY: the set is filled before use, and the other calls take only numbers.
            let terminate = unsafe {
                let mut signals = mem::zeroed();
                libc::setsid();
                libc::signal(libc::SIGCHLD, libc::SIG_DFL);
                libc::sigfillset(&mut signals);
                libc::sigprocmask(libc::SIG_SETMASK, &signals, ptr::null_mut());
                libc::sigemptyset(&mut signals);
                libc::sigaddset(&mut signals, libc::SIGTERM);
                let_go_of_files(|fd| fd == host.as_raw_fd() || is_log(fd));
                owned(libc::signalfd(-1, &signals, libc::SFD_CLOEXEC))
            };
            rename(name);
            work(Lifeline {
                host,
                terminate,
                changes: None,
            });
        });
    })?;
    // SAFETY: the status is not wanted.
    unsafe { libc::waitpid(between, ptr::null_mut(), 0) };
    // It closes when the host exits, however that comes about.
    mem::forget(held);
    Ok(())
}

fn fork(work: impl FnOnce()) -> io::Result<libc::pid_t> {
    // SAFETY: the C library keeps its allocator and loader usable in the child, and Slurm does so for its log. The
    // child takes no other lock that a thread of the parent may hold, and never returns.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            contain("the node's process", work);
            // SAFETY: unlike exit, it runs none of the host's handlers.
            unsafe { libc::_exit(0) }
        }
        child => Ok(child),
    }
}

/// Points inherited descriptors at /dev/null. Closing them would let the host's code write to a number that we reuse.
fn let_go_of_files(keep: impl Fn(RawFd) -> bool) {
    let Ok(null) = File::options().read(true).write(true).open("/dev/null") else {
        return;
    };
    let entries = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let open: Vec<RawFd> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open.into_iter().filter(|&fd| !keep(fd)) {
        // SAFETY: the descriptor stays open.
        unsafe { libc::dup3(null.as_raw_fd(), fd, libc::O_CLOEXEC) };
    }
}

/// Slurm's log file, or the journal's socket as standard error.
fn is_log(fd: RawFd) -> bool {
    // SAFETY: zeros are a valid stat, and a bad descriptor only makes the calls fail.
    let (kind, flags) = unsafe {
        let mut stat = mem::zeroed();
        libc::fstat(fd, &mut stat);
        (stat.st_mode & libc::S_IFMT, libc::fcntl(fd, libc::F_GETFL))
    };
    kind == libc::S_IFREG && flags & libc::O_APPEND != 0
        || kind == libc::S_IFSOCK && fd == libc::STDERR_FILENO
}

/// Keeps health checks that look for slurmd by name from finding us.
fn rename(name: &CStr) {
    unsafe extern "C" {
        static program_invocation_name: *mut c_char;
    }
    // SAFETY: the program's name is writable, and keeps its length and its NUL.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, name.as_ptr());
        libc::strncpy(
            program_invocation_name,
            name.as_ptr(),
            libc::strlen(program_invocation_name),
        );
    }
}

/// # Safety
/// `fd` must be negative, or a descriptor that nothing else owns.
unsafe fn owned(fd: c_int) -> Option<File> {
    // SAFETY: passed on to the caller.
    (fd >= 0).then(|| unsafe { File::from_raw_fd(fd) })
}

/// What a detached process sleeps on.
pub struct Lifeline {
    host: PipeReader,
    terminate: Option<File>,
    changes: Option<File>,
}

impl Lifeline {
    /// From now on a write to a file in `folder` ends a wait. False if the kernel refuses.
    pub fn watch(&mut self, folder: &Path) -> bool {
        let Ok(folder) = CString::new(folder.as_os_str().as_bytes()) else {
            return false;
        };
        // SAFETY: the descriptor is new, and the path ends in NUL.
        self.changes = unsafe {
            owned(libc::inotify_init1(libc::IN_CLOEXEC | libc::IN_NONBLOCK)).filter(|changes| {
                libc::inotify_add_watch(
                    changes.as_raw_fd(),
                    folder.as_ptr(),
                    libc::IN_MODIFY | libc::IN_CLOSE_WRITE,
                ) >= 0
            })
        };
        self.changes.is_some()
    }

    /// Sleeps for `timeout` at most. False once the host has gone, or on SIGTERM.
    pub fn wait(&self, timeout: Duration) -> bool {
        let number = |file: &Option<File>| file.as_ref().map_or(-1, File::as_raw_fd);
        let mut files = [
            self.host.as_raw_fd(),
            number(&self.terminate),
            number(&self.changes),
        ]
        .map(|fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        });
        // SAFETY: the count is the array's.
        unsafe {
            libc::poll(
                files.as_mut_ptr(),
                files.len() as libc::nfds_t,
                timeout.as_millis() as c_int + 1,
            )
        };
        if let Some(mut changes) = self.changes.as_ref() {
            while changes.read(&mut [0; 4096]).is_ok_and(|count| count > 0) {}
        }
        files[0].revents == 0 && files[1].revents == 0
    }
}

/// A child that does one piece of work which may hang, and holds nothing of ours meanwhile.
pub struct Errand {
    pid: libc::pid_t,
    answer: PipeReader,
}

impl Errand {
    /// The answer must fit a pipe.
    pub fn start(name: &CStr, work: impl FnOnce() -> Vec<u8>) -> io::Result<Self> {
        let (answer, mut pipe) = io::pipe()?;
        let pid = fork(|| {
            // SAFETY: it takes only numbers.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
            let_go_of_files(|fd| fd == pipe.as_raw_fd());
            rename(name);
            let _ = pipe.write_all(&work());
        })?;
        // SAFETY: as above. Something that the child started may keep the pipe open.
        unsafe { libc::fcntl(answer.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) };
        Ok(Self { pid, answer })
    }

    /// Its answer if it has exited, or itself.
    pub fn finish(mut self) -> Result<Vec<u8>, Self> {
        // SAFETY: the status is not wanted.
        if unsafe { libc::waitpid(self.pid, ptr::null_mut(), libc::WNOHANG) } == 0 {
            return Err(self);
        }
        let mut answer = Vec::new();
        let _ = self.answer.read_to_end(&mut answer);
        Ok(answer)
    }

    pub fn kill(&self) {
        // SAFETY: it has not been waited for, so the pid is still its own.
        unsafe { libc::kill(self.pid, libc::SIGKILL) };
    }
}

pub fn session() -> i32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::getsid(0) }
}

/// What all descendants that were waited for consumed, and the resident size of the largest in bytes.
pub fn children() -> (Consumed, u64) {
    // SAFETY: zeros are a valid rusage.
    let usage = unsafe {
        let mut usage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    let consumed = Consumed {
        user_us: micros(usage.ru_utime),
        system_us: micros(usage.ru_stime),
        read_bytes: usage.ru_inblock as u64 * 512,
        write_bytes: usage.ru_oublock as u64 * 512,
    };
    (consumed, usage.ru_maxrss as u64 * 1024)
}

/// The calling thread's CPU time.
pub fn thread_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
