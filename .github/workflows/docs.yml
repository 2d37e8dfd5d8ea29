name: Docs preview
on: pull_request
permissions:
  contents: read
jobs:
  site:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: 1.95.0
      - run: cargo xtask doc
      - uses: actions/upload-artifact@v4
        with:
          name: site
          path: target/site
          retention-days: 14
