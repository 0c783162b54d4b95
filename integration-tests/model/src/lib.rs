//! A model of JetStream.
