//! The switch that stops the plugin on one host. Removing its package leaves the library, so that Slurm still starts,
//! and sets this. The spool's own switch would not do: controllers share their spool.

use std::{mem::MaybeUninit, path::PathBuf};

use super::memory::text;

/// The file `disable` beside this library, links followed. It reads the disk.
pub fn host_switch() -> Option<PathBuf> {
    let mut library = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: dladdr fills the struct or leaves it zeroed, and the name lives as long as we are loaded.
    let loaded_as = unsafe {
        libc::dladdr(host_switch as *const libc::c_void, library.as_mut_ptr());
        text(library.assume_init().dli_fname)
    };
    Some(
        std::fs::canonicalize(loaded_as)
            .ok()?
            .with_file_name("disable"),
    )
}
