name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 6"

permissions:
  contents: read

concurrency:
  group: ci-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: .github/scripts/make-room
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cargo/registry
            target/debug
          key: ci-${{ hashFiles('Cargo.lock') }}
          restore-keys: ci-
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - name: Allow the sandbox's user namespaces, which Ubuntu's AppArmor forbids
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .github/scripts/on-debian .ci/run ${{ github.event_name == 'schedule' && '--slow' || '' }}
