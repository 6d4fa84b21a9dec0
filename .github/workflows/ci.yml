name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  # Linters, the secret scan, the tests and a trial release.
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: golang:1.26-bookworm
      # The tests make namespaces, and overlays that cannot lie on the container's own.
      options: --privileged --init --volume /tmp
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # the secret scan reads the whole history, and the baseline is built from it
      - uses: actions/setup-node@v4
        with: {node-version: 20}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache
            /go/pkg/mod
          key: checks-${{ hashFiles('**/go.sum') }}
          restore-keys: checks-
      - run: git config --system --add safe.directory '*'
      - run: .ci/run --standalone

  # What --standalone leaves out, on the runner's Docker and a kind cluster.
  engines:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      CGO_ENABLED: 0
      ABX_TEST_DEBIAN: /tmp/debian.tar
      ABX_TEST_DOCKER_IMAGE: busybox:1.37
      ABX_TEST_KUBERNETES_IMAGE: busybox:1.37
      ABX_KUBERNETES_INIT_IMAGE: localhost/abx-init:test
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version: '1.26', cache-dependency-path: '**/go.sum'}
      - uses: helm/kind-action@v1
        with: {cluster_name: kind}
      - run: docker pull "$ABX_TEST_DOCKER_IMAGE"
      - run: go run ./client/cmd/abx provider setup --init-image "$ABX_KUBERNETES_INIT_IMAGE" --output "$RUNNER_TEMP/init.tar"
      - run: kind load image-archive "$RUNNER_TEMP/init.tar"
      - run: docker export --output "$ABX_TEST_DEBIAN" "$(docker create python:3.11-bookworm)"
      # Images that Docker has built are also run as local sandboxes.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: go test ./client/provider/docker
      - run: go test ./client/cmd/abx -run '^TestOnDocker'
      # The runner has no route to kind's Pods, so the two tests that need one may skip.
      - run: CI=false go test ./client/provider/kubernetes
      - run: CI=false go test ./client/cmd/abx -run '^TestOnKubernetes'

  # The microvm provider's tests again, with KVM and as an ordinary user. The first job emulates.
  kvm:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      CGO_ENABLED: 0
      ABX_MICROVM_ACCELERATOR: kvm
      ABX_TEST_KERNEL: /tmp/files/kernel.deb
      ABX_TEST_DOCKER_ROOT: /tmp/files/docker.tar
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version: '1.26', cache-dependency-path: '**/go.sum'}
      - run: sudo apt-get -qq update && sudo apt-get -qq install --no-install-recommends qemu-system-x86 busybox-static
      - run: sudo chmod 666 /dev/kvm
      - run: >-
          docker run --rm --privileged --volume "$PWD/.ci:/ci:ro" --volume /tmp:/tmp debian:bookworm
          sh -c 'apt-get -qq update && apt-get -qq install mmdebstrap dpkg-dev && /ci/debian /tmp/files'
      - run: make js
      - run: go test -timeout 30m ./client/provider/microvm
      - run: make bench BENCHFLAGS='-only microvm'
