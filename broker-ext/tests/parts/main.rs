//! The library's modules against real processes, files and servers.

mod broker;
mod fetch;
mod input;
mod process;
mod search;
mod support;
mod tree;
