"""The recommended learner."""
