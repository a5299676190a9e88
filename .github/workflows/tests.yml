# Lint for every change, and the tests of the packages that it touches.
name: tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  changes:
    runs-on: ubuntu-latest
    outputs:
      packages: ${{ steps.find.outputs.packages }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          fetch-depth: 0
          persist-credentials: false
      - id: find
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
          PYTHONPATH: tools
        run: |
          if [ -n "$BASE" ]; then git diff --name-only --no-renames "$BASE"...HEAD; else git ls-files; fi > "$RUNNER_TEMP/paths"
          echo "packages=$(python3 -m devtools.changes < "$RUNNER_TEMP/paths")" >> "$GITHUB_OUTPUT"

  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: python3 tools/nox -s lint tools seams

  package:
    needs: changes
    if: needs.changes.outputs.packages != '[]'
    strategy:
      fail-fast: false
      matrix:
        package: ${{ fromJSON(needs.changes.outputs.packages) }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      PACKAGE: ${{ matrix.package }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: python3 tools/nox -s "types(package='$PACKAGE')" "suite(package='$PACKAGE')" skipped
      - if: matrix.package == 'ipu-losses'
        run: python3 tools/nox -s compat
      - if: matrix.package == 'sparse-embedding' || matrix.package == 'ipu-losses'
        run: python3 tools/nox -s sanitizers
