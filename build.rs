//! Compiles `proto/` with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let ingest = tonic_prost_build::configure()
        // The aggregator shares equal parts between jobs, so these are kept out of line.
        .boxed(".spulse.ingest.v1.JobRow.owner")
        .boxed(".spulse.ingest.v1.JobRow.request")
        .boxed(".spulse.ingest.v1.JobRow.allocation")
        .boxed(".spulse.ingest.v1.JobRow.array")
        .boxed(".spulse.ingest.v1.JobRow.submitted_tasks")
        .bytes(".spulse.ingest.v1.Batch.events")
        .enum_attribute(".", "#[allow(clippy::large_enum_variant)]");
    ingest.compile_fds(compile("spulse/ingest/v1")?.file_descriptor_set())?;

    if env::var_os("CARGO_FEATURE_API").is_some() {
        let api = compile("spulse/v1")?;
        let out = PathBuf::from(env::var("OUT_DIR")?);
        fs::write(
            out.join("api.bin"),
            api.file_descriptor_set().encode_to_vec(),
        )?;
        let mut config = tonic_prost_build::Config::new();
        config.enable_type_names().btree_map(["."]);
        // Protobuf's own JSON quotes 64-bit numbers, which is why serde is derived instead.
        tonic_prost_build::configure()
            .type_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)]")
            .message_attribute(".", "#[serde(default, deny_unknown_fields)]")
            .enum_attribute(".", "#[serde(rename_all = \"snake_case\")]")
            .enum_attribute(".", "#[allow(clippy::large_enum_variant)]")
            .compile_fds_with_config(api.file_descriptor_set(), config)?;
    }
    Ok(())
}

fn compile(package: &str) -> Result<protox::Compiler, Box<dyn Error>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(PathBuf::from("proto").join(package))? {
        files.push(entry?.path());
    }
    files.sort();
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler
        .include_source_info(true)
        .include_imports(true)
        .open_files(files)?;
    Ok(compiler)
}
