//! Generates the gRPC services. Their messages are in `palier-types`, which workers use without tonic.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let files = protox::compile(["palier/v1/agent.proto", "palier/v1/operator.proto"], ["../../proto"])?;
    Ok(tonic_prost_build::configure().extern_path(".palier.v1", "::palier_types::v1").compile_fds(files)?)
}
