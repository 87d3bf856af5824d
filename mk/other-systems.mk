# The tests on another Debian release, and with newer libraries than the system's.

.PHONY: test-container test-debian-13 test-newest-libraries

# As root. Follows the Dockerfile in fresh Debian roots, with no container engine.
test-container:
	@$(PACKAGES) install root test
	@$(PYTEST) tests/container $(PYTEST_ARGS)

# As root. DEBIAN_ROOT=FOLDER keeps the root for the next run. TEST_WORKERS and PYTEST_ARGS are passed on.
test-debian-13: export PYTEST_ARGS := $(PYTEST_ARGS)
test-debian-13:
	@$(PACKAGES) install root
	@root='$(DEBIAN_ROOT)'; \
	[ -n "$$root" ] || { top=$$(mktemp -d -p /var/tmp) && root=$$top/root && trap 'rm -rf --one-file-system "$$top"' EXIT; } && \
	scripts/in-debian.sh trixie "$$root" make test TEST_WORKERS=$(TEST_WORKERS) PYTEST_ARGS="$$PYTEST_ARGS"

NEWEST := $(abspath $(TOOLS)/newest)
NEWEST_UNIT_TESTS := $(filter %/test_http $(BUILD)/tests/unit/test_store%,$(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c)))
NEWEST_E2E_TESTS := $(wildcard tests/e2e/test_http_*.py tests/e2e/test_store*.py tests/e2e/test_durability.py)

# The programs as they were built, with just these two libraries replaced, as after an upgrade of the system.
test-newest-libraries: testable
	@$(MAKE) $(IN_PARALLEL) $(NEWEST_UNIT_TESTS) $(DISK_FAULTS)
	@rm -rf $(NEWEST) && mkdir -p $(NEWEST)/lib
	@micromamba create --yes --quiet --prefix $(NEWEST)/env --override-channels --channel conda-forge libsqlite libmicrohttpd
	@ln -s $(NEWEST)/env/lib/libsqlite3.so.0 $(NEWEST)/env/lib/libmicrohttpd.so.12 $(NEWEST)/lib
	@cd $(NEWEST)/env/conda-meta && ls libsqlite-* libmicrohttpd-* | sed 's/-[^-]*$$//'
	@LD_LIBRARY_PATH=$(NEWEST)/lib $(MAKE) $(IN_PARALLEL) $(NEWEST_UNIT_TESTS:%=%.run)
	@LD_LIBRARY_PATH=$(NEWEST)/lib $(PYTEST) -n $(TEST_WORKERS) tests/newest $(NEWEST_E2E_TESTS) \
		-k 'not postgresql' $(PYTEST_ARGS)
