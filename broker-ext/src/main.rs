//! The `fencepost` binary.

mod cli;
mod dashboard;
mod duration;
mod mcp;
mod optional;
mod sidecar;
mod suggest;

fn main() -> std::process::ExitCode {
    cli::main()
}
