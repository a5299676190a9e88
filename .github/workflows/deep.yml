# What takes too long for every change.
name: deep

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: deep

jobs:
  session:
    strategy:
      fail-fast: false
      matrix:
        session:
          - deep(package='parallel-layers')
          - deep(package='sparse-embedding')
          - deep(package='trt-fx-converters')
          - deep(package='ipu-losses')
          - deep(package='metrics')
          - models
          - minimums(package='parallel-layers')
          - minimums(package='sparse-embedding')
          - minimums(package='trt-fx-converters')
          - minimums(package='ipu-losses')
          - minimums(package='metrics')
          - newest(package='parallel-layers')
          - newest(package='sparse-embedding')
          - newest(package='trt-fx-converters')
          - newest(package='ipu-losses')
          - newest(package='metrics')
          - tensorflow_versions
          - build
          - demo
    runs-on: ubuntu-latest
    timeout-minutes: 300
    env:
      SESSION: ${{ matrix.session }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: python3 tools/nox -s "$SESSION"
