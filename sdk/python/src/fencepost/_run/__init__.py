"""Runs: children, questions, budgets and handoffs."""
