"""Forecasts of kernels that have not been measured, and the policy that chooses among them. Nothing here does I/O."""
