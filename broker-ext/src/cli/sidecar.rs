//! `fencepost sidecar`

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;

use super::{Global, output};
use crate::sidecar::{App, router};

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7411")]
    listen: SocketAddr,
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let app = App::default();
    _ = app.client.set(global.connection.connect().await?);
    let listener = TcpListener::bind(args.listen).await?;
    output::print(format!("http://{}", listener.local_addr()?))?;
    axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), router(app)).await?;
    Ok(ExitCode::SUCCESS)
}
