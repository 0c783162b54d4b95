//! The flags that pick tasks.

use std::time::Duration;

use fencepost_client::{Client, List, State};

use crate::cli::duration;
use crate::cli::optional::With;

#[derive(clap::Args, Clone)]
pub struct Filter {
    /// Only this state: queued, running, waiting, succeeded, failed, cancelled or expired
    #[arg(long)]
    state: Option<State>,
    /// Only this subject; * stands for one word and a final > for the rest
    #[arg(long)]
    subject: Option<String>,
    /// Only tasks that were first submitted at least this long ago
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub older_than: Option<Duration>,
    /// Only tasks that were first submitted less than this long ago
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub newer_than: Option<Duration>,
    /// Only tasks whose error, or whose last failed attempt's, has this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    error: Option<String>,
}

impl Filter {
    pub const FLAGS: [&str; 5] = ["state", "subject", "older_than", "newer_than", "error"];

    pub fn list(self, client: &Client) -> List {
        (client.tasks())
            .with(self.state, List::state)
            .with(self.subject, List::subject)
            .with(self.older_than, List::older_than)
            .with(self.newer_than, List::newer_than)
            .with(self.error, List::error)
    }
}
