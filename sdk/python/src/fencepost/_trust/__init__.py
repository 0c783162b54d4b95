"""Trust: inputs, checks, votes and the record."""
