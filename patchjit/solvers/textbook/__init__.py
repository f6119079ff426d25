"""The methods that Grzes & Hoey compare, and policy iteration."""
