# Each hardware target, on a self-hosted runner that has the target's name as a label.
# The repository variable HARDWARE_TARGETS lists those that exist, such as ["cuda", "tensorrt"].
# Pull requests never reach these runners.
name: hardware

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: hardware

jobs:
  target:
    if: vars.HARDWARE_TARGETS != ''
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(vars.HARDWARE_TARGETS) }}
    runs-on: [self-hosted, "${{ matrix.target }}"]
    timeout-minutes: 90
    env:
      TARGET: ${{ matrix.target }}
      PENTAD_POPTORCH_PYTHON: ${{ vars.POPTORCH_PYTHON }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: python3 tools/nox -t "$TARGET"
