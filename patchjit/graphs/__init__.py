"""Searches of the transition graph, which need no arithmetic."""
