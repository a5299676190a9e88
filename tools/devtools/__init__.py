"""The repository's own tooling: nox logic, the pytest plugin, benchmarks and release checks."""
