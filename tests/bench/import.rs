//! `spulse import` on the same jobs in each format.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    sync::LazyLock,
};

use jiff::tz::TimeZone;
use spulse_tests::{
    Sandbox,
    measure::{duration, figure, row, scaled, seconds, table},
};

type Form = fn(&mut dyn Write, &Job) -> io::Result<()>;

const SACCT: &str = "JobID|Cluster|Partition|QOS|Account|Group|User|UID|Submit|Eligible|Start|End|ElapsedRaw|TimelimitRaw|\
                     State|ExitCode|NNodes|NCPUS|AllocTRES|TotalCPU|MaxRSS|NodeList|JobName\n";

const FORMATS: [(&str, &str, Form); 7] = [
    ("sacct", SACCT, sacct),
    ("sacct with two steps a job", SACCT, sacct_with_steps),
    ("jobcomp/filetxt", "", jobcomp),
    ("Grid Engine", "", grid_engine),
    ("Grid Engine, JSON", "", grid_engine_json),
    ("PBS, three records a job", "", pbs),
    ("SWF", "; MaxProcs: 100000\n", swf),
];

pub fn run(scale: f64) {
    let jobs = scaled(2_000_000, scale);
    let sandbox = Sandbox::with_aggregator("");
    table(
        &format!("Import of {jobs} jobs into an empty store, and again when all are known."),
        &[
            "Format",
            "File",
            "Time",
            "Jobs a second",
            "Again",
            "Through the daemon",
        ],
    );
    for (number, (name, header, form)) in FORMATS.into_iter().enumerate() {
        let path = sandbox.path("work/log");
        let mut file = BufWriter::new(File::create(&path).unwrap());
        file.write_all(header.as_bytes()).unwrap();
        (0..jobs)
            .try_for_each(|id| form(&mut file, &Job::new(id)))
            .unwrap();
        let megabytes = file.into_inner().unwrap().metadata().unwrap().len() as f64 / 1e6;
        let time = |options: &str, count: &str| {
            seconds(|| {
                assert_eq!(
                    sandbox.json(&format!("import log --timezone Europe/Oslo {options}"))[count],
                    jobs + u64::from(name == "SWF")
                )
            })
        };
        let (first, again) = (
            time("--data-dir store", "added"),
            time("--data-dir store", "known"),
        );
        let served = time(&format!("--cluster c{number}"), "added");
        sandbox.run("rm -r store");
        let (size, rate) = (
            format!("{} MB", figure(megabytes)),
            figure(jobs as f64 / first),
        );
        row(&[
            name,
            &size,
            &duration(first),
            &rate,
            &duration(again),
            &duration(served),
        ]);
    }
}

struct Job {
    id: u64,
    user: u64,
    queue: u64,
    submit: u64,
    start: u64,
    end: u64,
    cpus: u64,
    node: u64,
    exit: u64,
    name: u64,
}

impl Job {
    fn new(id: u64) -> Self {
        let mut state = id.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut below = |limit: u64| {
            state = (state ^ state >> 29)
                .wrapping_mul(0xbf58_476d_1ce4_e5b9)
                .wrapping_add(1);
            (state >> 32) % limit
        };
        let (user, submit) = (below(2000), 1_600_000_000 + id * 15);
        let start = submit + below(100).pow(2);
        let end = start + below(44).pow(3);
        let (cpus, exit, name) = (
            1 << below(6),
            u64::from(below(10) == 0),
            user * 10 + below(10),
        );
        Self {
            id: id + 1,
            user,
            queue: user % 8,
            submit,
            start,
            end,
            cpus,
            node: below(10_000),
            exit,
            name,
        }
    }

    fn state(&self) -> &str {
        if self.exit == 0 {
            "COMPLETED"
        } else {
            "FAILED"
        }
    }
}

fn wall(time: u64) -> jiff::civil::DateTime {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(|| TimeZone::get("Europe/Oslo").unwrap());
    ZONE.to_datetime(jiff::Timestamp::from_second(time as i64).unwrap())
}

fn sacct(out: &mut dyn Write, job: &Job) -> io::Result<()> {
    let Job {
        id,
        user,
        queue,
        cpus,
        node,
        exit,
        name,
        ..
    } = job;
    let ([submit, start, end], run) = (
        [job.submit, job.start, job.end].map(wall),
        job.end - job.start,
    );
    writeln!(
        out,
        "{id}|big|q{queue}|normal|a{0}|g{0}|u{user}|{user}|{submit}|{submit}|{start}|{end}|{run}|1440|{1}|{exit}:0|1|{cpus}|\
         billing={cpus},cpu={cpus},mem={cpus}G,node=1|{2:02}:{3:02}.125||n{node}|job{name}",
        user / 10,
        job.state(),
        run / 60 % 60,
        run % 60,
    )
}

fn sacct_with_steps(out: &mut dyn Write, job: &Job) -> io::Result<()> {
    sacct(out, job)?;
    let (
        Job {
            id,
            cpus,
            node,
            name,
            ..
        },
        start,
        end,
    ) = (job, wall(job.start), wall(job.end));
    ["batch", "extern"].into_iter().try_for_each(|step| {
        writeln!(out, "{id}.{step}|big|||a1||||{start}|{start}|{start}|{end}|1||COMPLETED|0:0|1|{cpus}|cpu={cpus},node=1|00:01.125|{name}K|n{node}|{step}")
    })
}

fn jobcomp(out: &mut dyn Write, job: &Job) -> io::Result<()> {
    let Job {
        id,
        user,
        queue,
        cpus,
        node,
        exit,
        name,
        ..
    } = job;
    let [submit, start, end] = [job.submit, job.start, job.end].map(wall);
    writeln!(
        out,
        "JobId={id} UserId=u{user}({user}) GroupId=g{0}({0}) Name=job{name} JobState={1} Partition=q{queue} TimeLimit=1440 \
         StartTime={start} EndTime={end} NodeList=n{node} NodeCnt=1 ProcCnt={cpus} WorkDir=/home/u{user} ReservationName= \
         Tres=cpu={cpus},mem={cpus}G,node=1,billing={cpus} Account=a{0} QOS=normal WcKey= Cluster=big SubmitTime={submit} \
         EligibleTime={submit} DerivedExitCode=0:0 ExitCode={exit}:0 ",
        user / 10,
        job.state(),
    )
}

fn grid_engine(out: &mut dyn Write, job: &Job) -> io::Result<()> {
    let Job {
        id,
        user,
        queue,
        submit,
        start,
        end,
        cpus,
        node,
        exit,
        name,
    } = job;
    writeln!(
        out,
        "q{queue}:n{node}:g{0}:u{user}:job{name}:{id}:sge:0:{submit}:{start}:{end}:0:{exit}:{1}:{1}.076421:0.145688:5552:0:0:0:0:\
         27515:1:0:256:24:0:0:0:276:68:p{0}:physics:smp:{cpus}:0:{1}.222109:0.000008:0.002004:\
         -l h_rt=86400,mem_free=1G -pe smp {cpus}:0.000000:NONE:{name}048.000000:0:0",
        user / 10,
        end - start,
    )
}

fn grid_engine_json(out: &mut dyn Write, job: &Job) -> io::Result<()> {
    let Job {
        id,
        user,
        queue,
        submit,
        start,
        end,
        cpus,
        node,
        exit,
        name,
    } = job;
    writeln!(
        out,
        "{{\"job_number\":{id},\"task_number\":0,\"start_time\":{start}000001,\"end_time\":{end}000002,\"owner\":\"u{user}\",\
         \"group\":\"g{0}\",\"account\":\"sge\",\"qname\":\"q{queue}\",\"hostname\":\"n{node}\",\"department\":\"physics\",\
         \"slots\":{cpus},\"job_name\":\"job{name}\",\"priority\":0,\"submission_time\":{submit}000000,\"category\":\"-l h_rt=86400\",\
         \"failed\":0,\"exit_status\":{exit},\"usage\":{{\"rusage\":{{\"ru_wallclock\":{1},\"ru_utime\":0.355821,\"ru_maxrss\":10284}},\
         \"usage\":{{\"wallclock\":{1}.022342,\"cpu\":{1}.51713,\"maxvmem\":21049344.0,\"maxrss\":1{name}816.0}}}}}}",
        user / 10,
        end - start,
    )
}

fn pbs(out: &mut dyn Write, job: &Job) -> io::Result<()> {
    let Job {
        id,
        user,
        queue,
        submit,
        start,
        end,
        cpus,
        node,
        exit,
        name,
    } = job;
    let stamp = |time| wall(time).strftime("%m/%d/%Y %T");
    let keys = format!(
        "user=u{user} group=g{} jobname=job{name} queue=q{queue} ctime={submit} qtime={submit} etime={submit} start={start} \
         exec_host=n{node}/0-{} Resource_List.nodes=1:ppn={cpus} Resource_List.mem={cpus}gb Resource_List.walltime=24:00:00",
        user / 10,
        cpus - 1,
    );
    writeln!(
        out,
        "{};Q;{id}.srv;queue=q{queue}\n{};S;{id}.srv;{keys}",
        stamp(*submit),
        stamp(*start)
    )?;
    writeln!(
        out,
        "{};E;{id}.srv;{keys} session=2590 end={end} Exit_status={exit} resources_used.cput={} resources_used.mem={name}kb",
        stamp(*end),
        end - start,
    )
}

fn swf(out: &mut dyn Write, job: &Job) -> io::Result<()> {
    let Job {
        id,
        user,
        queue,
        submit,
        start,
        end,
        cpus,
        exit,
        name,
        ..
    } = job;
    let (wait, run) = (start - submit, end - start);
    writeln!(
        out,
        "{id} {submit} {wait} {run} {cpus} {run} {name} {cpus} 86400 -1 {} {user} {} {name} {queue} -1 -1 -1",
        1 - exit,
        user / 10
    )
}
