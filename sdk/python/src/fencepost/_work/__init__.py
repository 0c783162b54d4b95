"""Attached workers."""
