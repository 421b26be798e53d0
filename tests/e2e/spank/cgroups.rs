//! Real version 1 cgroups for one test cluster, inside those of the test itself, and removed with it.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
};

use spulse_tests::Sandbox;

const CONTROLLERS: [&str; 3] = ["freezer", "memory", "cpuacct"];

pub struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    /// `None` on a machine that has no such controllers, or does not let us use them.
    pub fn new() -> Option<Self> {
        let (own, mut made) = (
            fs::read_to_string("/proc/self/cgroup").unwrap(),
            Cgroups(Vec::new()),
        );
        static MADE: AtomicU32 = AtomicU32::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        for controller in CONTROLLERS {
            let is_it = |line: &&str| {
                line.split(':')
                    .nth(1)
                    .unwrap()
                    .split(',')
                    .any(|name| name == controller)
            };
            let path = own.lines().find(is_it)?.splitn(3, ':').nth(2)?;
            let folder = format!(
                "/sys/fs/cgroup/{controller}{path}/spulse-test-{}-{number}",
                std::process::id()
            );
            fs::create_dir(&folder).ok()?;
            made.0.push(folder.into());
        }
        Some(made)
    }

    /// Makes `$SANDBOX/cgroup` a CgroupMountpoint that leads into them.
    pub fn link(&self, sandbox: &Sandbox) {
        fs::create_dir(sandbox.path("cgroup")).unwrap();
        for (controller, folder) in CONTROLLERS.iter().zip(&self.0) {
            symlink(folder, sandbox.path("cgroup").join(controller)).unwrap();
        }
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        fn remove(folder: &Path) {
            let entries = fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path());
            entries
                .filter(|path| path.is_dir())
                .for_each(|path| remove(&path));
            let _ = fs::remove_dir(folder);
        }
        self.0.iter().for_each(|folder| remove(folder));
    }
}
