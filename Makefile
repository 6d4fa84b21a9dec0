# Needs only Go and make. Linters and generators are pinned in scripts/.

MODULES ?= $(shell go list -m -f '{{.Dir}}' | sed 's|^$(CURDIR)/||')
PACKAGES = $(MODULES:%=./%/...)
PROGRAMS = ./client/cmd/abx ./server/cmd/abx-server
STATIC = CGO_ENABLED=0 go
tool = $(shell GOWORK=off go -C $(1) tool -n $(2))

.PHONY: build install demo test race bench generate check-generated tidy lint lint-go lint-proto

build:
	$(STATIC) build -trimpath -o bin/ $(PROGRAMS)

install:
	$(STATIC) install -trimpath $(PROGRAMS)

demo:
	$(STATIC) run ./examples/quickstart

test:
	$(STATIC) test $(TESTFLAGS) $(PACKAGES)

race:
	CGO_ENABLED=1 go test -race $(TESTFLAGS) $(PACKAGES)

bench:
	$(STATIC) test -p 1 -run '^$$' -bench . $(TESTFLAGS) $(PACKAGES) | grep -v -e 'no test files' -e '^PASS' -e '^ok'

generate:
	scripts/generate

check-generated:
	scripts/check-generated

tidy:
	scripts/tidy

lint: lint-go lint-proto

lint-go:
	$(STATIC) vet $(PACKAGES)
	CGO_ENABLED=0 $(call tool,scripts/lint,golangci-lint) run $(PACKAGES)

lint-proto:
	$(call tool,scripts/buf,buf) lint
