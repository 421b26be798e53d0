//! Generates bindings to the few Slurm records and functions that the plugin uses, from `SLURM_SOURCE`.

use std::{env, error::Error, fs, path::PathBuf};

/// Each sets `cfg(slurm_YY_MM)` on that release and all later ones.
const RELEASES: [(u32, u32); 8] = [
    (22, 5),
    (23, 2),
    (23, 11),
    (24, 5),
    (24, 11),
    (25, 5),
    (25, 11),
    (26, 5),
];

const TYPES: &str = "job_record_t|node_record_t|part_record_t|slurmctld_resv_t|licenses_t|gres_state_t|\
    gres_node_state_t|slurmctld_config_t|slurm_conf_t|slurmd_conf_t|spank_(item|context)|\
    slurmdb_(assoc|qos|user|coord)_rec_t";

/// Declared only so that the compiler checks the signatures in `slurm/symbols.rs`. Nothing links to them.
const FUNCTIONS: &str = "(un)?lock_slurmctld|find_job_record|next_node|assoc_mgr_((un)?lock|fill_in_assoc)|\
    list_(count|peek|next|for_each_ro|iterator_create|iterator_destroy)|reservation_flags_string|\
    priority_g_set_assoc_usage|slurm_ping|slurm_get_statistics|slurm_free_stats_response_msg|\
    slurm_load_(job|jobs|node|node_single|partitions|reservations|licenses)|\
    slurm_free_(job|node|partition|reservation|license)_info_msg";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-env-changed=SLURM_SOURCE");
    let source = PathBuf::from(
        env::var_os("SLURM_SOURCE")
            .ok_or("set SLURM_SOURCE to the source tree of your Slurm, or build with make")?,
    );
    let meta = fs::read_to_string(source.join("META")).map_err(|error| {
        format!(
            "{} is not a Slurm source tree: META: {error}",
            source.display()
        )
    })?;
    println!("cargo:rerun-if-changed={}", source.join("META").display());
    let number = |key: &str| {
        let value = meta.lines().find_map(|line| line.trim().strip_prefix(key));
        value
            .and_then(|value| value.trim().parse::<u32>().ok())
            .ok_or(format!("Slurm's META has no {key}"))
    };
    let (major, minor, micro) = (number("Major:")?, number("Minor:")?, number("Micro:")?);
    if (major, minor) < RELEASES[0] {
        return Err(
            format!("Slurm {major}.{minor:02} is too old: Spulse needs 22.05 or later").into(),
        );
    }
    for release in RELEASES {
        let name = format!("slurm_{}_{:02}", release.0, release.1);
        println!("cargo:rustc-check-cfg=cfg({name})");
        if (major, minor) >= release {
            println!("cargo:rustc-cfg={name}");
        }
    }

    // Stand-ins for the two headers that ./configure writes. A configured tree's own come first in the search.
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::create_dir_all(out.join("slurm"))?;
    fs::write(out.join("config.h"), "")?;
    let version = major << 16 | minor << 8 | micro;
    fs::write(
        out.join("slurm/slurm_version.h"),
        format!("#define SLURM_VERSION_NUMBER {version:#x}\n"),
    )?;

    let headers = Headers(source.clone());
    println!("cargo:rerun-if-changed=slurm.h");
    bindgen::builder()
        .header("slurm.h")
        .clang_args([
            "-D_GNU_SOURCE",
            &format!("-I{}", source.display()),
            &format!("-I{}", out.display()),
        ])
        .allowlist_type(TYPES)
        .allowlist_function(FUNCTIONS)
        .allowlist_var("SPULSE_.*")
        .parse_callbacks(Box::new(headers))
        .prepend_enum_name(false)
        .generate_comments(false)
        .derive_debug(false)
        .derive_default(true)
        .generate()?
        .write_to_file(out.join("slurm.rs"))?;

    // Slurm unloads a plugin right after its fini, while our threads still run.
    println!("cargo:rustc-cdylib-link-arg=-Wl,-z,nodelete");
    Ok(())
}

/// Rebuilds when a header in the tree changes, and gives the constants of slurm.h their Slurm names back.
#[derive(Debug)]
struct Headers(PathBuf);

impl bindgen::callbacks::ParseCallbacks for Headers {
    fn include_file(&self, name: &str) {
        if PathBuf::from(name).starts_with(&self.0) {
            println!("cargo:rerun-if-changed={name}");
        }
    }

    fn item_name(&self, item: bindgen::callbacks::ItemInfo) -> Option<String> {
        item.name.strip_prefix("SPULSE_").map(str::to_owned)
    }
}
