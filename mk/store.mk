# The store's test fixture, benchmark and long run.

DISK_FAULTS := $(BUILD)/tests/fixtures/disk/faults.so
KILLS ?= 1000

# Preloaded ahead of a sanitizer's runtime, so it is built without one.
$(DISK_FAULTS): tests/fixtures/disk/faults.c tests/fixtures/disk/faults.h
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(SOURCE_FLAGS) -Wall -Wextra -O2 -shared -fPIC $< -o $@

test-e2e: $(DISK_FAULTS)
$(BUILD)/tests/unit/test_store_faults: $(BUILD)/tests/fixtures/disk/faults.o

.PHONY: bench-store test-kills
bench-store: $(BUILD)/bench/store
	@folder=$$(mktemp -d $(BUILD)/bench/store.XXXXXX) && { $< $$folder; status=$$?; rm -r $$folder; exit $$status; }

test-kills: testable
	@$(WITH_HARNESS) tests/long/kills.py $(KILLS)
