"""The ways to make a flat model: from arrays, functions, tables and Gymnasium."""
