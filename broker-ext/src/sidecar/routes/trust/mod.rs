//! Checks, votes and the record, and whom the namespace trusts.

mod checks;
mod record;
pub mod record_shapes;
mod registry;
pub mod shapes;

use super::Routes;

pub fn routes() -> Routes {
    checks::routes().merge(registry::routes()).merge(record::routes())
}
