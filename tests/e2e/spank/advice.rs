//! The advice that real jobs get. The rules themselves are tested in the aggregator.

use spulse_tests::Cluster;

use super::{boot, install_fake_nvml, wait_measured};

#[test]
fn advice_names_the_options_that_the_job_used_and_its_unused_gpus() {
    let c = Cluster::builder()
        .node("n1", "CPUs=32 Gres=gpu:2")
        .wrap("n1", "env LD_LIBRARY_PATH=$SANDBOX/nvml")
        .spank()
        .build();
    install_fake_nvml(&c);
    boot(&c);
    let cases = [
        ("-n 8 --mem 100", "--ntasks=1", ""),
        ("-c 8 --mem 100", "--cpus-per-task=1", ""),
        ("--mem-per-cpu 1000", "--mem-per-cpu=100M", ""),
        ("--gpus 2 --mem 100", "", "It used none of its 2 GPUs"),
    ];
    let submit = |options| {
        c.user("alice")
            .sbatch(&format!("{options} --time 5 --wrap 'sleep 6'"))
    };
    let jobs = cases.map(|(options, ..)| submit(options));
    for (job, (asked, options, advice)) in jobs.into_iter().zip(cases) {
        let shown = wait_measured(&c, job, 1);
        assert_eq!(shown["efficiency"]["suggested_options"], options, "{asked}");
        let text = c.run(&format!("spulse job {job}"));
        assert!(text.contains(options) && text.contains(advice), "{text}");
    }
}
