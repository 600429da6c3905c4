# It has never run on GitHub. CONTRIBUTING.md says what it needs.
name: CI
on:
  push: {branches: [main]}
  pull_request:
concurrency: {group: "ci-${{ github.ref }}", cancel-in-progress: true}
permissions: {contents: read}
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: debian:12
      # The tests run Podman, whose storage can't lie on the container's own overlay.
      options: --privileged
      volumes: [/var/cache/ortwatch-tests]
    defaults:
      run: {shell: bash}
    env:
      ORTWATCH_TEST_CACHE: /var/cache/ortwatch-tests
      ORTWATCH_TEST_DATA: /opt/test-data
    steps:
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends bzip2 ca-certificates curl git
      - name: Fetch the test data
        env: {URL: "${{ vars.ORTWATCH_TEST_DATA_URL }}"}
        run: |
          if [ -z "$URL" ]; then
            echo "::error::Set the repository's variable ORTWATCH_TEST_DATA_URL to a .tar.gz of ztf/, regressions/, failures/ and imports/. See CONTRIBUTING.md."
            exit 1
          fi
          mkdir "$ORTWATCH_TEST_DATA"
          curl --fail --silent --show-error --location "$URL" | tar -xz -C "$ORTWATCH_TEST_DATA"
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with: {micromamba-binary-path: /usr/local/bin/micromamba, init-shell: none}
      - run: .ci/run
