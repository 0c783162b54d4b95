//! Checks and votes, and whom the namespace trusts.

mod checks;
mod registry;
pub mod shapes;

use super::Routes;

pub fn routes() -> Routes {
    checks::routes().merge(registry::routes())
}
