# Every feature at once, for a long time.

MINUTES ?= 30

.PHONY: test-soak
test-soak: all
	@TASKD_BUILD=$(BUILD) PYTHONPATH=tests/e2e $(PYTHON) tests/long/soak.py $(MINUTES)
