"""A policy's Markov chain, and its linear equations."""
