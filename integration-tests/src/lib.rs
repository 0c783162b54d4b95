//! Real brokers and faulty links for tests.
