//! Compiles the API's messages with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let mut compiler = protox::Compiler::new(["../../proto"])?;
    compiler.include_source_info(true).include_imports(true);
    compiler.open_files(["palier/v1/agent.proto", "palier/v1/operator.proto"])?;

    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    // The serde derives carry the tools' messages to workers. JSON goes through `palier_api::json` instead.
    prost_build::Config::new()
        .btree_map([".palier.v1.BashArgs", ".palier.v1.Session"])
        .type_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)]")
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
