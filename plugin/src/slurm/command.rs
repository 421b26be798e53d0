//! Runs a program from inside slurmctld, without disturbing it.
//!
//! - `posix_spawn` borrows the address space until the program starts, so no page table of a large heap is copied,
//!   and only the calling thread waits.
//! - The program gets none of slurmctld's descriptors, and none of its blocked or ignored signals. The standard
//!   library's `Command` could close those descriptors only after a real `fork`.
//! - We wait for our own child by its pid and touch no signal handler, so slurmctld's own children stay its own.

use std::{
    ffi::{CString, OsStr, OsString, c_char, c_int, c_short},
    fs,
    io::{self, Read},
    mem,
    os::{
        fd::{AsRawFd, RawFd},
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    path::Path,
    ptr,
    time::{Duration, Instant},
};

/// A program that prints more than this is not the one that we meant to run.
const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// Other threads go on opening descriptors after we have listed them. Those get the lowest free numbers, so this many
/// more are closed above the highest that was listed.
const SPARE_DESCRIPTORS: RawFd = 1024;

/// What a program printed.
pub struct Output {
    pub stdout: String,
    pub stderr: String,
}

/// Runs the program until it closes its output. If that takes longer than `timeout`, the error's kind is `TimedOut`.
/// Either way, neither the program nor a process that it started is left.
pub fn run(
    program: &Path,
    arguments: &[&str],
    environment: &[(OsString, OsString)],
    timeout: Duration,
) -> io::Result<Output> {
    let mut words = vec![c_string(program.as_os_str())?];
    for argument in arguments {
        words.push(c_string(argument.as_ref())?);
    }
    let mut variables = Vec::new();
    for (name, value) in environment {
        let variable = [name.as_os_str(), value].join(OsStr::new("="));
        variables.push(c_string(&variable)?);
    }

    // Unlike pipes, sockets can be read with a timeout.
    let (stdout, childs_stdout) = UnixStream::pair()?;
    let (stderr, childs_stderr) = UnixStream::pair()?;
    let child = Child::spawn(&words, &variables, &childs_stdout, &childs_stderr)?;
    drop((childs_stdout, childs_stderr));
    let printed = read_until_closed(&stdout, timeout);
    drop(child);

    let mut complaints = Vec::new();
    stderr.set_nonblocking(true)?;
    // It fails once nothing more is waiting, and keeps what came before.
    let _ = (&stderr).read_to_end(&mut complaints);
    Ok(Output {
        stdout: String::from_utf8_lossy(&printed?).into_owned(),
        stderr: String::from_utf8_lossy(&complaints).into_owned(),
    })
}

fn read_until_closed(mut stream: &UnixStream, timeout: Duration) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + timeout;
    let mut bytes = Vec::new();
    let mut buffer = [0; 4096];
    while bytes.len() <= MAX_OUTPUT_BYTES {
        let time_left = deadline.saturating_duration_since(Instant::now());
        if time_left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        stream.set_read_timeout(Some(time_left))?;
        match stream.read(&mut buffer) {
            Ok(0) => return Ok(bytes),
            Ok(count) => bytes.extend_from_slice(&buffer[..count]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("it prints without end"))
}

/// A process that leads a group of its own. Dropping it kills that group and reaps the process.
struct Child(libc::pid_t);

impl Child {
    /// The first of `words` is the program's path.
    fn spawn(
        words: &[CString],
        variables: &[CString],
        stdout: &UnixStream,
        stderr: &UnixStream,
    ) -> io::Result<Self> {
        let files = FileActions::new(stdout.as_raw_fd(), stderr.as_raw_fd())?;
        let flags = libc::POSIX_SPAWN_SETSIGMASK
            | libc::POSIX_SPAWN_SETSIGDEF
            | libc::POSIX_SPAWN_SETPGROUP;
        let arguments = pointers(words);
        let environment = pointers(variables);
        let mut pid = 0;
        // SAFETY: each struct is initialized by its own function before it is used, and both lists end in a null
        // pointer and point to strings that outlive the call.
        let code = unsafe {
            let mut no_signals = mem::zeroed();
            let mut all_signals = mem::zeroed();
            let mut attributes = mem::zeroed();
            libc::sigemptyset(&mut no_signals);
            libc::sigfillset(&mut all_signals);
            libc::posix_spawnattr_init(&mut attributes);
            libc::posix_spawnattr_setsigmask(&mut attributes, &no_signals);
            libc::posix_spawnattr_setsigdefault(&mut attributes, &all_signals);
            libc::posix_spawnattr_setflags(&mut attributes, flags as c_short);
            let code = libc::posix_spawn(
                &mut pid,
                arguments[0],
                &files.0,
                &attributes,
                arguments.as_ptr(),
                environment.as_ptr(),
            );
            libc::posix_spawnattr_destroy(&mut attributes);
            code
        };
        check(code)?;
        Ok(Child(pid))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // SAFETY: both take only numbers. The child has not been reaped, so its pid still names its own group.
        unsafe {
            libc::killpg(self.0, libc::SIGKILL);
            libc::waitpid(self.0, ptr::null_mut(), 0);
        }
    }
}

/// What the child does to its descriptors before the program starts.
struct FileActions(libc::posix_spawn_file_actions_t);

impl FileActions {
    fn new(stdout: RawFd, stderr: RawFd) -> io::Result<Self> {
        let last = highest_descriptor()? + SPARE_DESCRIPTORS;
        // SAFETY: the list is initialized before it is used, and the path ends in NUL.
        unsafe {
            let mut files = FileActions(mem::zeroed());
            let list = &mut files.0;
            check(libc::posix_spawn_file_actions_init(list))?;
            check(libc::posix_spawn_file_actions_adddup2(list, stdout, 1))?;
            check(libc::posix_spawn_file_actions_adddup2(list, stderr, 2))?;
            let null = c"/dev/null".as_ptr();
            check(libc::posix_spawn_file_actions_addopen(
                list,
                0,
                null,
                libc::O_RDONLY,
                0,
            ))?;
            // One action that closes them all exists only from glibc 2.34 on.
            for descriptor in 3..=last {
                match libc::posix_spawn_file_actions_addclose(list, descriptor) {
                    // The process may have no descriptor this high.
                    libc::EBADF => break,
                    code => check(code)?,
                }
            }
            Ok(files)
        }
    }
}

impl Drop for FileActions {
    fn drop(&mut self) {
        // SAFETY: the list was initialized, and is not used again.
        unsafe { libc::posix_spawn_file_actions_destroy(&mut self.0) };
    }
}

fn highest_descriptor() -> io::Result<RawFd> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(numbers.max().unwrap_or(0))
}

fn c_string(text: &OsStr) -> io::Result<CString> {
    Ok(CString::new(text.as_bytes())?)
}

fn pointers(strings: &[CString]) -> Vec<*mut c_char> {
    let pointers = strings.iter().map(|string| string.as_ptr().cast_mut());
    pointers.chain([ptr::null_mut()]).collect()
}

/// The `posix_spawn` functions return an error's number.
fn check(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::{FromRawFd, OwnedFd};

    use super::*;

    const LONG: Duration = Duration::from_secs(120);

    fn shell(script: &str, timeout: Duration) -> io::Result<Output> {
        let environment = [("PATH".into(), "/usr/bin:/bin".into())];
        run("/bin/sh".as_ref(), &["-c", script], &environment, timeout)
    }

    #[test]
    fn gives_both_outputs() {
        let output = shell("echo $PATH; echo trouble >&2", LONG).unwrap();
        assert_eq!(output.stdout, "/usr/bin:/bin\n");
        assert_eq!(output.stderr, "trouble\n");
    }

    #[test]
    fn the_program_inherits_no_descriptor() {
        // SAFETY: the copy is new, so nothing else owns it. It stays open across exec.
        let _inheritable = unsafe { OwnedFd::from_raw_fd(libc::fcntl(2, libc::F_DUPFD, 100)) };
        let output = shell("ls /proc/$$/fd; true", LONG).unwrap();
        assert_eq!(output.stdout, "0\n1\n2\n");
    }

    #[test]
    fn a_program_that_hangs_or_never_stops_printing_is_given_up() {
        let hung = shell("sleep 3000", Duration::from_millis(50));
        assert_eq!(hung.err().unwrap().kind(), io::ErrorKind::TimedOut);
        let endless = shell("yes", LONG);
        assert_eq!(endless.err().unwrap().to_string(), "it prints without end");
    }

    #[test]
    fn a_missing_program_is_an_error() {
        let missing = run("/nonexistent".as_ref(), &[], &[], LONG);
        assert_eq!(missing.err().unwrap().kind(), io::ErrorKind::NotFound);
    }
}
