pytest_plugins = ["devtools.pytest_targets"]
