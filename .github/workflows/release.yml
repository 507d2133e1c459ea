name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container:
      # Debian 12 is the oldest system that can build pyheapbpf. The container is privileged because the tests load
      # BPF programs and mount file systems.
      image: debian:12
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(cat VERSION)"
      # The licence notices name the library versions that are linked in, and Debian's archive keeps the sources of
      # current versions only.
      - name: Bring the system up to date
        run: apt-get update -qq && apt-get upgrade -y -qq
      - name: Build the packages, and profile a process with each
        run: packaging/check.sh
      - name: Add the libraries' sources
        run: make library-sources
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.runner }}
          path: build/dist
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Add the checksums
        run: sha256sum pyheapbpf* > SHA256SUMS
      - name: Attach the packages to a release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*
