//! Lets the binary find a prebuilt shared RocksDB, where one is used in place of the bundled source.

fn main() {
    println!("cargo:rerun-if-env-changed=ROCKSDB_LIB_DIR");
    println!("cargo:rerun-if-env-changed=ROCKSDB_STATIC");
    if let (Ok(dir), None) = (
        std::env::var("ROCKSDB_LIB_DIR"),
        std::env::var_os("ROCKSDB_STATIC"),
    ) {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{dir}");
    }
}
