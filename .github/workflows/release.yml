# The tag <folder>-v<version> publishes that package alone.
name: release

on:
  push:
    tags: ["*-v[0-9]*"]

permissions:
  contents: read

concurrency:
  group: release-${{ github.ref }}

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    outputs:
      native: ${{ steps.native.outputs.native }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: python3 tools/nox -s release -- "$GITHUB_REF_NAME"
      - run: python3 tools/nox -s "suite(package='${GITHUB_REF_NAME%-v[0-9]*}')"
      # A native wheel built here would need this machine's glibc, so the next job builds those.
      - id: native
        run: |
          if compgen -G "dist/*/*manylinux*.whl"; then
            rm dist/*/*.whl
            echo "native=true" >> "$GITHUB_OUTPUT"
          fi
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: dist
          path: dist/*/*
          if-no-files-found: error

  wheels:
    needs: build
    if: needs.build.outputs.native == 'true'
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: "3.11"
      - run: python3 tools/nox -s manylinux -- "${GITHUB_REF_NAME%-v[0-9]*}"
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: dist-${{ matrix.runner }}
          path: dist/*/*.whl
          if-no-files-found: error

  publish:
    needs: [build, wheels]
    # `wheels` is skipped for a package of pure Python.
    if: ${{ !cancelled() && needs.build.result == 'success' && contains(fromJSON('["success", "skipped"]'), needs.wheels.result) }}
    runs-on: ubuntu-latest
    environment: release
    permissions:
      id-token: write # For trusted publishing.
    steps:
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          pattern: dist*
          merge-multiple: true
          path: built
      - run: mkdir dist && mv built/*/* dist/
      - uses: pypa/gh-action-pypi-publish@dc37677b2e1c63e2034f94d8a5b11f265b73ba33 # v1.14.2
