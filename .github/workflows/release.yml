# Builds and tests all that a release holds, and drafts the release. The wheels' settings are in
# .ci/wheels.toml.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: pipx run build --sdist -C cmake.define.ORTDEFORM_CONDA=OFF
      - uses: actions/upload-artifact@v6
        with:
          name: source
          path: dist/*.tar.gz

  wheels:
    needs: source
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
        python: [cp311, cp312, cp313, cp314]
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: source
      # From the archive, which shows that it is whole.
      - run: tar --extract --file ortdeform-*.tar.gz --strip-components 1
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install 'cibuildwheel~=4.4'
      - run: cibuildwheel --config-file .ci/wheels.toml --output-dir dist
        env:
          CIBW_BUILD: ${{ matrix.python }}-*
      - if: matrix.python == 'cp311'
        run: python .ci/archive_library.py dist/*.whl
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.runner }}-${{ matrix.python }}
          path: dist/*

  draft:
    if: github.ref_type == 'tag'
    needs: wheels
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag ./*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
