# Every feature at once, for a long time.

MINUTES ?= 30

.PHONY: test-soak
test-soak: testable
	@$(WITH_HARNESS) tests/long/soak.py $(MINUTES)
