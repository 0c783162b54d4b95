//! The `fencepost` binary.

mod cli;
mod duration;
mod mcp;
mod optional;
mod otlp;
mod sidecar;
mod suggest;
mod tls;

fn main() -> std::process::ExitCode {
    cli::main()
}
