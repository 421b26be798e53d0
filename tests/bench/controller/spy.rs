//! Reads the log that preload/spy.c keeps inside slurmctld.

use std::fs::File;
use std::os::unix::fs::FileExt;

use spulse_tests::Sandbox;

/// The wrapper under which slurmctld is spied on.
pub const WRAPPER: &str =
    "env LD_PRELOAD=$SANDBOX/host.so:$SANDBOX/spy.so SPY_LOG=$SANDBOX/spy.log";

pub fn install(sandbox: &Sandbox) {
    sandbox.write(
        "spy.so",
        include_bytes!(concat!(env!("OUT_DIR"), "/spy.so")),
    );
}

/// What slurmctld did in a stretch of time, each entry in seconds.
#[derive(Default)]
pub struct Window {
    pub plugin_holds: Vec<f64>,
    pub rpc_holds: Vec<f64>,
    pub end_hooks: Vec<f64>,
    pub seconds: f64,
}

pub fn watch(sandbox: &Sandbox, work: impl FnOnce()) -> Window {
    let log = File::open(sandbox.path("spy.log")).expect("the spy is loaded");
    let words = |first: u64, count: u64| -> Vec<u64> {
        let mut bytes = vec![0; count as usize * 8];
        log.read_exact_at(&mut bytes, first * 8)
            .expect("the spy's log has room");
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| u64::from_ne_bytes(word))
            .collect()
    };
    let before = words(0, 1)[0];
    let mut window = Window {
        seconds: spulse_tests::measure::seconds(work),
        ..Window::default()
    };
    for record in words(1 + before, words(0, 1)[0] - before) {
        let seconds = (record >> 8) as f64 / 1e9;
        match record & 0xff {
            1 => window.plugin_holds.push(seconds),
            2 => window.rpc_holds.push(seconds),
            4 => window.end_hooks.push(seconds),
            _ => {}
        }
    }
    window
}
