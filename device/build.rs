//! Generates the protobuf messages, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=state.proto");
    println!("cargo::rerun-if-changed=../proto/rrproto");
    let files =
        protox::compile(["../proto/rrproto/v1/device.proto", "state.proto"], ["../proto", "."])?;
    prost_build::Config::new()
        .btree_map(["."])
        .disable_comments(["."])
        // Rule 12: what holds answers or secrets cannot be printed.
        .skip_debug([".rrproto.device"])
        .compile_fds(files)?;
    Ok(())
}
