"""Few overrides for a known model."""
