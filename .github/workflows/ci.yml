name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      COSMOFLASH_DATA: /tmp/published-data
      COSMOFLASH_FETCH: 1
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ${{ env.COSMOFLASH_DATA }}
          key: data-${{ hashFiles('src/cosmoflash/readers/sources.json') }}
      - run: bash .ci/run
