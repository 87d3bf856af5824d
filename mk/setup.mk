# Targets that install what they lack. They then start make afresh, since it looks for libraries as it starts.

# Debian's packages serve Debian's Python, which need not be the first on the PATH.
PYTHON ?= $(if $(wildcard /etc/debian_version),/usr/bin/python3,python3)
PACKAGES = CC='$(CC)' PYTHON='$(PYTHON)' scripts/packages.sh
IN_PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

.PHONY: libraries run testable
libraries:
	@$(PACKAGES) check build

run:
	@$(PACKAGES) install build run
	@$(MAKE) $(IN_PARALLEL) all
	exec $(BUILD)/taskd serve $(ARGS)

# What the runs outside `make test` depend on, in place of `all`.
testable:
	@$(PACKAGES) install build run test
	@$(MAKE) $(IN_PARALLEL) all
