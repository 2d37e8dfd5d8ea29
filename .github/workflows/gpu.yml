name: GPU
# Never on pull requests, which would run a stranger's code on the runner.
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
# Tests fill the device, and benchmarks need it to themselves.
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
