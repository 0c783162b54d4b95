//! Holds the model of JetStream and a real server to the same answers.
//!
//! Each case is written once, against [`rig::Broker`], and runs as two tests: `model` and `real`.
//! No case has an upper bound on time, short of the harness's deadline.

/// Makes the two tests of each case. With `replicated`, the real broker has three nodes.
macro_rules! contract {
    (replicated: $($case:ident),+ $(,)?) => { $(contract!(@ 3, $case);)+ };
    ($($case:ident),+ $(,)?) => { $(contract!(@ 1, $case);)+ };
    (@ $replicas:literal, $case:ident) => {
        mod $case {
            #[tokio::test]
            async fn model() {
                super::$case(&mut crate::rig::Model::new($replicas)).await;
            }

            #[tokio::test]
            async fn real() {
                super::$case(&mut crate::rig::Real::start($replicas).await).await;
            }
        }
    };
}

mod acks;
mod batches;
mod consumers;
mod faults;
mod limits;
mod pulls;
mod reads;
mod removal;
mod rig;
mod routing;
mod streams;
mod unmodelled;
mod writes;
