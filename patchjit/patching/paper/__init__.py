"""Kim & Uther's learners."""
