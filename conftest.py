pytest_plugins = ["devtools.pytest_targets", "devtools.pytest_runs", "devtools.pytest_libraries"]
