# The stores against each other, on many random scenarios. COMPARE_ARGS=--help lists the options.

.PHONY: test-stores
test-stores: testable
	@$(WITH_HARNESS) tests/long/compare.py $(COMPARE_ARGS)
