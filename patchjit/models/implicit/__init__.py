"""Models that are never listed in full: simulators, products, and worlds to sample."""
