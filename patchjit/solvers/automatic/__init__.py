"""The default strategy of ``solve``."""
