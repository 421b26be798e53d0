//! What the SPANK plugin adds to a step, with and without its line in plugstack.conf in turn.

use spulse_tests::{
    Cluster, artifacts,
    measure::{duration, median, row, scaled, seconds, table},
    wait_for,
};

/// One step's seconds: all of `srun true`, then within slurmstepd its loading, launch callbacks and end callbacks.
type Times = [f64; 4];

pub fn run(scale: f64) {
    let c = Cluster::builder().no_jobcomp().spank().start();
    c.write("stopwatch.c", include_str!("stopwatch.c"));
    let (major, minor) = artifacts::slurm_release();
    for name in ["before", "after"] {
        let settings = format!(
            r#"-DNAME='"{name}"' -DFOLDER="\"$PWD\"" -DVERSION={}"#,
            major << 16 | minor << 8
        );
        c.run(&format!(
            "cc -O2 -shared -fPIC {settings} -o ../{name}.so ../stopwatch.c"
        ));
    }
    let (ours, job, dir) = (c.read("plugstack.conf"), c.running("root", "-n 2"), c.dir());
    let rounds = scaled(300, scale).max(15);
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (line, samples) in ["", &ours].into_iter().zip(&mut samples) {
            c.write(
                "plugstack.conf",
                format!("required {dir}/before.so\n{line}required {dir}/after.so\n"),
            );
            samples.push(step(&c, job));
        }
    }

    let caption = format!("`srun true` in a running job; medians of {rounds} steps each way");
    table(&caption, &["", "Without the plugin", "With it", "Added"]);
    let names = [
        "The whole srun",
        "slurmstepd loads plugins",
        "Its callbacks at launch",
        "Its callbacks at the end",
    ];
    for (column, name) in names.into_iter().enumerate() {
        let [without, with] =
            [0, 1].map(|side| median(samples[side].iter().map(|times| times[column])));
        let added = format!(
            "{}{}",
            if with < without { "-" } else { "" },
            duration((with - without).abs())
        );
        row(&[name, &duration(without), &duration(with), &added]);
    }
}

fn step(c: &Cluster, job: u32) -> Times {
    let mut srun = c.command("srun");
    srun.args([&format!("--jobid={job}"), "--overlap", "-n1", "true"]);
    let whole = seconds(|| assert!(srun.status().unwrap().success()));
    let [before, after] = ["before", "after"].map(|name| {
        let file = format!("work/{name}.times");
        let line = wait_for("slurmstepd to exit", || {
            c.read(&file).strip_suffix('\n').map(String::from)
        });
        std::fs::remove_file(c.path(&file)).unwrap();
        line.split(' ')
            .map(|time| time.parse().unwrap())
            .collect::<Vec<f64>>()
    });
    let spent = |moment: usize| after[moment] - before[moment];
    [whole, spent(0), spent(1) + spent(2), spent(3) + spent(4)]
}
