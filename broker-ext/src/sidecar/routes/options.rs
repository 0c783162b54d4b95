//! The options that a submission, a child and a schedule's task have in common.

/// Gives a `Submit` or a `Child` those of a request, with the concurrency that was checked before.
/// The two builders share no trait, and the requests no struct, since serde can't both flatten one
/// and refuse unknown fields.
macro_rules! task_options {
    ($task:expr, $request:expr, $concurrency:expr) => {
        $task
            .with($request.deadline, |task, span| task.deadline(span.0))
            .with($request.priority, |task, priority| task.priority(priority))
            .with($request.attempts, |task, attempts| task.attempts(attempts))
            .with($request.attempt_timeout, |task, span| task.attempt_timeout(span.0))
            .with($request.backoff, |task, (first, longest)| task.backoff(first.0, longest.0))
            .with($concurrency, |task, (key, limit)| task.concurrency_key(key, limit))
            .when($request.escalate, |task| task.escalate())
    };
}

pub(super) use task_options;
