name: GPU
# This never runs on pull requests, because that would run a stranger's code on our own machine.
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
# Only one run at a time: the tests fill the device's memory, and the benchmarks need it to themselves.
concurrency: gpu
jobs:
  bundle:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: 1.95.0
      - run: cargo xtask bundle --run
      - uses: actions/upload-artifact@v4
        with:
          name: figures
          path: target/bench.json
