# Needs only Go and make. Linters and generators are pinned in scripts/.

MODULES ?= $(shell go list -m -f '{{.Dir}}' | sed 's|^$(CURDIR)/||')
PACKAGES = $(MODULES:%=./%/...)
PROGRAMS = ./client/cmd/abx ./server/cmd/abx-server
DASHBOARD = client/cmd/abx/internal/serve/dashboard
STATIC = CGO_ENABLED=0 go
SCRIPTS = CGO_ENABLED=0 GOWORK=off go -C scripts
INTEROP = CGO_ENABLED=0 GOWORK=off go -C contract/conformance/interop
MODELS = CGO_ENABLED=0 go -C examples/models
tool = $(shell CGO_ENABLED=0 GOWORK=off go -C $(1) tool -n $(2))

# With paths trimmed everywhere, each package is compiled once for builds, tests and every copy of the tree.
export GOFLAGS := $(filter-out -trimpath,$(shell go env GOFLAGS)) -trimpath

.PHONY: js build cross install demo check test race bench soak generate check-generated tidy
.PHONY: interop lint-interop dashboard check-dashboard dashboard-screenshot
.PHONY: check-release release dist acceptance secrets hooks lint lint-go lint-scripts lint-proto lint-python lint-js lint-shell

build:
	$(STATIC) build -o bin/ $(PROGRAMS)

install:
	$(STATIC) install $(PROGRAMS)

# The client and the CLI also run on macOS and Windows. Two packages of the server have code for each architecture.
ASSEMBLY = ./server/internal/vfork/... ./server/internal/host/stopsignal
cross:
	GOARCH=arm64 $(STATIC) vet $(ASSEMBLY)
	GOARCH=riscv64 $(STATIC) vet $(ASSEMBLY)
	GOOS=darwin $(STATIC) build ./client/... ./client/provider/kubernetes/... ./client/cmd/abx/...
	GOOS=windows $(STATIC) build ./client/... ./client/provider/kubernetes/... ./client/cmd/abx/...

demo:
	$(STATIC) run ./examples/quickstart

# The inner loop: vet, and the tests that are quick, which still include real sandboxes.
QUICK = ./contract/policy/... ./contract/wire/... ./server/internal/... ./client/template/... ./client/providertest/...
check:
	$(STATIC) vet $(PACKAGES)
	$(STATIC) test -short $(TESTFLAGS) $(QUICK)

# Tests build and run other modules' programs, so a cached result could be stale.
test:
	$(STATIC) test -count=1 -timeout 30m $(TESTFLAGS) $(PACKAGES)

# ABX_TEST_RACE has scripts/build-for-test put the detector into the servers that tests start.
race:
	ABX_TEST_RACE=1 CGO_ENABLED=1 go test -count=1 -timeout 30m -race $(TESTFLAGS) $(PACKAGES)

# docs/performance.md describes these two. make test runs the soak's short forms.
bench:
	$(STATIC) run ./client/internal/bench $(BENCHFLAGS)

soak:
	$(STATIC) test -C client/internal/soak -v -timeout 30m -full $(TESTFLAGS)
ifeq ($(TESTFLAGS),) # CI has no time for the rest, or for only a part of it
	$(MAKE) race acceptance
	$(MAKE) bench BENCHFLAGS=-span=0 # one round, which checks results and judges no figure
	ABX_TEST_SOAK=1 $(STATIC) test -count=1 -timeout 30m -run DockerRunsInside ./client/provider/microvm
ifneq ($(wildcard $(or $(ABX_TESTENV),../shared/testenv)/with-vm),)
	.ci/vm Systemd
	.ci/systemd
endif
endif

# Model vendors' SDKs and real coding agents, against a scripted model. It needs npm, and Linux with namespaces.
interop: scripts/agents/node_modules
	$(INTEROP) test -count=1 $(TESTFLAGS) ./...
	$(MODELS) build ./... # the SDKs are slow to compile, which must not count against the test's time limit
	$(MODELS) test -count=1 $(TESTFLAGS) .

scripts/agents/node_modules: scripts/agents/package-lock.json
	cd scripts/agents && npm ci --ignore-scripts --no-audit --no-fund

generate:
	scripts/generate

check-generated:
	scripts/check-generated

tidy:
	scripts/tidy $(TIDY)

# docs/releasing.md describes these four.
check-release:
	$(SCRIPTS) run ./checkrelease $(CHECKS)

release:
	$(SCRIPTS) run ./release $(VERSION)

dist:
	$(SCRIPTS) run ./dist $(PLATFORMS)

acceptance:
	$(SCRIPTS) test -count=1 -timeout 30m $(TESTFLAGS) ./acceptance

# Scans the whole history. After `make hooks`, each commit is scanned before it is made.
secrets:
	@$(call tool,scripts/secrets,gitleaks) git --no-banner --redact --verbose --log-level warn $(SCAN)

hooks:
	git config core.hooksPath .githooks

lint: lint-go lint-scripts lint-interop lint-proto lint-python lint-js lint-shell

lint-go:
	$(STATIC) vet $(PACKAGES)
	CGO_ENABLED=0 $(call tool,scripts/lint,golangci-lint) run $(PACKAGES)

lint-scripts:
	$(SCRIPTS) vet ./...
	cd scripts && CGO_ENABLED=0 GOWORK=off $(call tool,scripts/lint,golangci-lint) run

lint-interop:
	$(INTEROP) vet ./...
	cd contract/conformance/interop && CGO_ENABLED=0 GOWORK=off $(call tool,scripts/lint,golangci-lint) run
	cd examples/models && CGO_ENABLED=0 $(call tool,scripts/lint,golangci-lint) run

lint-proto:
	$(call tool,scripts/buf,buf) lint

# The last three need ruff, mypy, npm, shellcheck and actionlint on PATH.
lint-python:
	ruff check --no-cache .
	ruff format --no-cache --check $$(git ls-files '*.py')
	mypy --strict --ignore-missing-imports --no-site-packages --cache-dir /dev/null $$(git ls-files 'server/*.py' 'examples/plugins/*.py')

# Linters, and the SDKs of other people that some tests drive.
js: scripts/js/node_modules

lint-js: js
	scripts/js/node_modules/.bin/tsc -p scripts/js
	scripts/js/node_modules/.bin/tsc -p scripts/js/tsconfig.dashboard.json
	scripts/js/node_modules/.bin/tsc -p $(DASHBOARD)/ui
	scripts/js/node_modules/.bin/eslint -c scripts/js/eslint.config.mjs $$(git ls-files '*.js' '*.jsx' '*.mjs' ':!$(DASHBOARD)/built')

# The dashboard's built files are committed, so that `make build` needs no Node.js.
dashboard: js
	node scripts/js/build-dashboard.mjs

check-dashboard: js
	node scripts/js/build-dashboard.mjs --check

dashboard-screenshot: dashboard
	$(STATIC) test -count=1 ./$(DASHBOARD)/.. -run TestDashboardScreenshots -screenshots $(CURDIR)/bin/screenshots
	cp bin/screenshots/terminal-desktop-light.png docs/dashboard.png

scripts/js/node_modules: scripts/js/package-lock.json
	cd scripts/js && npm ci --no-audit --no-fund

lint-shell:
	shellcheck $$(git ls-files '*.sh') $$(git grep -lE '^#!.*(/| )(ba)?sh$$' -- scripts .ci .githooks deploy)
	actionlint
