# The assembler embeds these, so the compiler does not list them as dependencies, and LTO would lose them.
$(BUILD)/src/store/postgres/schema.o: $(wildcard src/store/postgres/*/*.sql)
$(BUILD)/src/store/postgres/schema.o: override CFLAGS += -fno-lto

CHAOS_SECONDS ?= 300

.PHONY: bench-cluster bench-cluster-stalls test-cluster test-postgres-setups
# Needs go, npm and wrk. BENCH_ARGS=--help lists the options.
bench-cluster: all
	@$(WITH_HARNESS) bench/cluster/run.py $(BENCH_ARGS)

bench-cluster-stalls: testable
	@$(WITH_HARNESS) bench/cluster/stalls.py

test-cluster: testable
	@$(WITH_HARNESS) tests/long/cluster.py $(CHAOS_SECONDS)

test-postgres-setups: testable
	@$(PACKAGES) install pooler
	@scripts/unpack.sh pgbouncer pgbouncer $(TOOLS)/bin
	@$(PYTEST) -n 3 tests/e2e/slow_postgres_setups.py $(PYTEST_ARGS)
