name: Release note and API
on: pull_request
permissions:
  contents: read
env:
  BASE: ${{ github.event.pull_request.base.sha }}
jobs:
  note:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: 1.95.0
      - run: cargo xtask notes --base "$BASE"
  api:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: 1.95.0
      - uses: Swatinem/rust-cache@v2
        with:
          cache-directories: .cuda
      - run: cargo xtask stubs --check
      - run: cargo xtask semver --base "$BASE"
