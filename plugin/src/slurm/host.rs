//! The program that loaded us: its release, its log and its settings.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    fmt,
    path::PathBuf,
    sync::OnceLock,
};

use super::{
    memory::{bytes, text},
    symbols::{find, find_in},
    sys,
};

/// A Slurm version number.
#[derive(Clone, Copy, PartialEq)]
pub struct Release(pub u32);

impl Release {
    pub const BUILT: Self = Self(sys::SLURM_VERSION_NUMBER);

    /// Slurm exports no version of its own, but accepts only plugins of its exact release, so a loaded one tells.
    pub fn running() -> Self {
        static RUNNING: OnceLock<Release> = OnceLock::new();
        *RUNNING.get_or_init(|| {
            slurm_plugins()
                .iter()
                .find_map(|path| version_of(path))
                .unwrap_or(Self::BUILT)
        })
    }

    /// Whether both are, say, 24.11. Slurm's public structs are the same within such a major release.
    pub fn same_major(self, other: Self) -> bool {
        self.0 >> 8 == other.0 >> 8
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}.{:02}.{}",
            self.0 >> 16,
            self.0 >> 8 & 0xff,
            self.0 & 0xff
        )
    }
}

fn slurm_plugins() -> Vec<CString> {
    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and `paths` is the vector below.
        let (path, paths) = unsafe {
            (
                bytes((*object).dlpi_name),
                &mut *paths.cast::<Vec<CString>>(),
            )
        };
        let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        if ["auth_", "hash_", "cred_", "select_"]
            .iter()
            .any(|kind| file.starts_with(kind.as_bytes()))
        {
            paths.extend(CString::new(path));
        }
        0
    }
    let mut paths = Vec::new();
    // SAFETY: `visit` keeps no pointer.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut paths).cast()) };
    paths
}

fn version_of(plugin: &CStr) -> Option<Release> {
    // SAFETY: RTLD_NOLOAD runs no code, and a Slurm plugin's plugin_version is a uint32_t.
    unsafe {
        let handle = libc::dlopen(plugin.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()?;
        let version =
            find_in::<*const u32>(handle, c"plugin_version").map(|version| Release(*version));
        libc::dlclose(handle);
        version
    }
}

/// Other Slurm programs load the library too, and call its `init`.
pub fn in_slurmctld() -> bool {
    // SAFETY: the address is not used.
    unsafe { find::<*const c_void>(c"lock_slurmctld") }.is_some()
}

/// Makes troubles and panics appear in the host's log.
pub fn log_troubles() {
    crate::status::log_to(log_error);
}

pub fn log_error(message: &str) {
    log(c"slurm_error", message);
}

pub fn log_info(message: &str) {
    log(c"slurm_info", message);
}

fn log(function: &CStr, message: &str) {
    let Ok(message) = CString::new(message) else {
        return;
    };
    // SAFETY: both functions take a format and its arguments, and the format is fixed.
    unsafe {
        if let Some(log) = find::<unsafe extern "C" fn(*const c_char, ...)>(function) {
            log(c"spulse: %s".as_ptr(), message.as_ptr());
        }
    }
}

/// What the plugin needs from slurm.conf.
#[derive(Default)]
pub struct Settings {
    pub cluster: String,
    pub parameters: String,
    pub state_folder: PathBuf,
    pub plugin_folders: String,
    /// These two are read only from the major release that we were built for.
    pub conf_file: PathBuf,
    pub has_slurmdbd: bool,
}

impl Settings {
    /// Call it only from an entry point: Slurm does not change its configuration during one.
    pub(super) fn read() -> Self {
        // SAFETY: the struct is public, so its layout holds within a major release. Beyond that it stays opaque.
        unsafe {
            let Some(conf) = find::<*mut sys::slurm_conf_t>(c"slurm_conf") else {
                return Self::default();
            };
            if !Release::running().same_major(Release::BUILT) {
                return Self::from_pairs(conf.cast()).unwrap_or_default();
            }
            Self {
                cluster: text((*conf).cluster_name),
                parameters: text((*conf).job_comp_params),
                state_folder: text((*conf).state_save_location).into(),
                plugin_folders: text((*conf).plugindir),
                conf_file: text((*conf).slurm_conf).into(),
                has_slurmdbd: text((*conf).accounting_storage_type)
                    .to_lowercase()
                    .contains("slurmdbd"),
            }
        }
    }

    /// Has Slurm list its settings by name, as for `scontrol show config`.
    ///
    /// # Safety
    /// `conf` must be Slurm's configuration.
    unsafe fn from_pairs(conf: *mut c_void) -> Option<Self> {
        type Call = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
        // SAFETY: these are public functions on opaque pointers. An entry has always been a name and a value.
        unsafe {
            let pop = find::<Call>(c"slurm_list_pop")?;
            let free_pair =
                find::<unsafe extern "C" fn(*mut c_void)>(c"slurm_destroy_config_key_pair");
            let free_pair = free_pair.or_else(|| find(c"destroy_config_key_pair"))?;
            let free_list = find::<unsafe extern "C" fn(*mut c_void)>(c"slurm_list_destroy")?;
            let list = find::<Call>(c"slurm_ctl_conf_2_key_pairs")?(conf).as_mut()?;
            let mut settings = Self::default();
            while let Some(pair) = pop(list).as_mut() {
                let [name, value] = *(&raw const *pair).cast::<[*const c_char; 2]>();
                let value = Some(text(value))
                    .filter(|value| value != "(null)")
                    .unwrap_or_default();
                match bytes(name) {
                    b"ClusterName" => settings.cluster = value,
                    b"JobCompParams" => settings.parameters = value,
                    b"StateSaveLocation" => settings.state_folder = value.into(),
                    b"PluginDir" => settings.plugin_folders = value,
                    _ => {}
                }
                free_pair(pair);
            }
            free_list(list);
            Some(settings)
        }
    }
}
