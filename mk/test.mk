# make test, and the same under sanitizers. PYTEST_ARGS='-k reload' picks tests.

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
UNIT_RUNS := $(UNIT_TESTS:%=%.run)
# Most of a test's time is spent waiting, so there are more workers than cores.
TEST_WORKERS ?= $(shell echo $$(($$(nproc) > 4 ? 8 : $$(nproc) * 2)))
PYTEST = PATH="$(CURDIR)/$(TOOLS)/bin:$$PATH" TASKD_BUILD=$(BUILD) $(PYTHON) -m pytest
WITH_HARNESS = TASKD_BUILD=$(BUILD) PYTHONPATH=tests/e2e $(PYTHON)

.PHONY: test test-unit test-e2e test-asan test-tsan promtool $(UNIT_RUNS)
test:
	@$(PACKAGES) install build run test
	@$(MAKE) $(IN_PARALLEL) all test-unit
	@$(MAKE) --no-print-directory test-e2e

test-unit: $(UNIT_RUNS)

$(UNIT_RUNS): %.run: % | all
	@$< >$<.log 2>&1 || { cat $<.log; exit 1; }
	@echo "ok $(notdir $<)"

test-e2e: all promtool
	@$(PYTEST) -n $(TEST_WORKERS) tests/e2e $(PYTEST_ARGS)

# Unpacked rather than installed: the package would start a Prometheus server that listens to the network.
promtool:
	@scripts/unpack.sh prometheus promtool $(TOOLS)/bin

# GLib's own allocator would hide faults from the sanitizers.
test-asan:
	@G_SLICE=always-malloc $(MAKE) --no-print-directory test BUILD=build-asan SANITIZE=address,undefined

test-tsan:
	@G_SLICE=always-malloc TSAN_OPTIONS="suppressions=$(CURDIR)/tests/tsan.supp" \
		$(MAKE) --no-print-directory test BUILD=build-tsan SANITIZE=thread
