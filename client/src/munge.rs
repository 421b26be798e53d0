//! libmunge, loaded on first use so that nothing needs it in order to start. Both calls wait for munged.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr, slice,
    sync::OnceLock,
};

use libloading::Library;

/// Slurm shares the key. It keeps a hash of the message in this place, so neither accepts the other's credentials.
const PAYLOAD: &[u8] = b"spulse";
const MUNGE_OPT_SOCKET: c_int = 8;

type Handle = *mut c_void;

/// As munge.h declares them.
struct Functions {
    create: unsafe extern "C" fn() -> Handle,
    destroy: unsafe extern "C" fn(Handle),
    set: unsafe extern "C" fn(Handle, c_int, ...) -> c_int,
    explain: unsafe extern "C" fn(Handle) -> *const c_char,
    encode: unsafe extern "C" fn(*mut *mut c_char, Handle, *const c_void, c_int) -> c_int,
    decode: unsafe extern "C" fn(
        *const c_char,
        Handle,
        *mut *mut c_void,
        *mut c_int,
        *mut u32,
        *mut u32,
    ) -> c_int,
    _library: Library,
}

struct Context {
    munge: &'static Functions,
    handle: Handle,
}

/// A credential for this process's uid, good for one use. `None` is libmunge's default socket.
pub fn encode(socket: Option<&Path>) -> Result<String, String> {
    let context = Context::new(socket)?;
    let mut credential = ptr::null_mut();
    // SAFETY: the context is live, and the payload has the stated length.
    context.check(unsafe {
        (context.munge.encode)(
            &mut credential,
            context.handle,
            PAYLOAD.as_ptr().cast(),
            PAYLOAD.len() as c_int,
        )
    })?;
    // SAFETY: on success the credential is a C string from malloc, and ours to free.
    unsafe {
        let text = CStr::from_ptr(credential).to_string_lossy().into_owned();
        libc::free(credential.cast());
        Ok(text)
    }
}

/// The uid that made a credential.
pub fn decode(socket: Option<&Path>, credential: &str) -> Result<u32, String> {
    let context = Context::new(socket)?;
    let credential = CString::new(credential).map_err(|error| error.to_string())?;
    let (mut payload, mut length, mut uid, mut gid) = (ptr::null_mut(), 0, u32::MAX, u32::MAX);
    // SAFETY: every pointer is live for the call. The payload is null or `length` bytes from malloc that are ours to
    // free, after some failures too.
    let (code, ours) = unsafe {
        let decode = context.munge.decode;
        let code = decode(
            credential.as_ptr(),
            context.handle,
            &mut payload,
            &mut length,
            &mut uid,
            &mut gid,
        );
        let ours = !payload.is_null()
            && slice::from_raw_parts(payload.cast::<u8>(), length as usize) == PAYLOAD;
        libc::free(payload);
        (code, ours)
    };
    context.check(code)?;
    if ours {
        Ok(uid)
    } else {
        Err("the credential was not made for Spulse, as by `munge -s spulse`".into())
    }
}

impl Context {
    fn new(socket: Option<&Path>) -> Result<Self, String> {
        let munge = functions().map_err(|error| format!("cannot load libmunge: {error}"))?;
        // SAFETY: it takes no arguments.
        let handle = unsafe { (munge.create)() };
        if handle.is_null() {
            return Err("libmunge is out of memory".into());
        }
        let context = Context { munge, handle };
        if let Some(socket) = socket {
            let socket =
                CString::new(socket.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
            // SAFETY: this option takes one C string, which is copied.
            context.check(unsafe { (munge.set)(handle, MUNGE_OPT_SOCKET, socket.as_ptr()) })?;
        }
        Ok(context)
    }

    fn check(&self, code: c_int) -> Result<(), String> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the text is null or a C string that lives as long as the context.
        let text = unsafe {
            (self.munge.explain)(self.handle)
                .as_ref()
                .map(|text| CStr::from_ptr(text))
        };
        Err(text.map_or_else(
            || format!("error {code}"),
            |text| text.to_string_lossy().into_owned(),
        ))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the handle came from `create` and is not used again.
        unsafe { (self.munge.destroy)(self.handle) }
    }
}

/// A failure is not remembered, so installing MUNGE needs no restart.
fn functions() -> Result<&'static Functions, libloading::Error> {
    static LOADED: OnceLock<Functions> = OnceLock::new();
    if let Some(functions) = LOADED.get() {
        return Ok(functions);
    }
    // SAFETY: libmunge runs nothing when loaded, the types are those of this soname, and it is never unloaded.
    let functions = unsafe {
        let library = Library::new("libmunge.so.2")?;
        Functions {
            create: *library.get(b"munge_ctx_create")?,
            destroy: *library.get(b"munge_ctx_destroy")?,
            set: *library.get(b"munge_ctx_set")?,
            explain: *library.get(b"munge_ctx_strerror")?,
            encode: *library.get(b"munge_encode")?,
            decode: *library.get(b"munge_decode")?,
            _library: library,
        }
    };
    Ok(LOADED.get_or_init(|| functions))
}
