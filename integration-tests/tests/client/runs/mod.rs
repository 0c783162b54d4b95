//! Delegation, budgets, handoffs, sagas and people.

mod whole;
