//! The guard for HTTP services: a tower middleware, and the headers that a caller sends.
//!
//! ```no_run
//! use fencepost_client::guard::http::{FenceLayer, FolderFences, headers};
//!
//! # fn both(fence: u64) -> Result<(), Box<dyn std::error::Error>> {
//! // The service, with axum: `router.route_layer(layer)`.
//! let layer = FenceLayer::new(FolderFences::open("fences", 100_000)?);
//! // The caller, with reqwest: `request.headers(headers)`.
//! let headers = headers("orders/7", fence)?;
//! # Ok(())
//! # }
//! ```

mod headers;
mod layer;
mod problem;
mod store;
mod turns;

pub use http;

pub use self::headers::{FENCE_HEADER, RESOURCE_HEADER, headers};
pub use self::layer::{Admitted, FenceLayer, FenceService};
pub use self::store::{FenceStore, FolderFences, MemoryFences};
