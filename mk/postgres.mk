# The assembler embeds these, so the compiler does not list them as dependencies, and LTO would lose them.
$(BUILD)/src/store/postgres/schema.o: $(wildcard src/store/postgres/*/*.sql)
$(BUILD)/src/store/postgres/schema.o: override CFLAGS += -fno-lto

CHAOS_SECONDS ?= 300

.PHONY: bench-cluster test-cluster
# Needs go, npm and wrk. BENCH_ARGS=--help lists the options.
bench-cluster: all
	@$(WITH_HARNESS) bench/cluster/run.py $(BENCH_ARGS)

test-cluster: testable
	@$(WITH_HARNESS) tests/long/cluster.py $(CHAOS_SECONDS)
