# taskd beside its peers. docs/performance.md describes the rows and these options.

BENCH = TASKD_BUILD=$(BUILD) $(PYTHON) -m bench.suite
BENCH_OPTIONS = $(if $(ONLY),--only='$(ONLY)') $(if $(ROUNDS),--rounds=$(ROUNDS)) \
	$(if $(SECONDS),--seconds=$(SECONDS)) $(if $(RECORDS),--records=$(RECORDS)) \
	$(if $(ALONE),--alone) $(if $(PERF),--perf='$(PERF)') $(if $(VERBOSE),--verbose)

$(patsubst %.c,$(BUILD)/%,$(filter-out bench/family.c,$(wildcard bench/*.c))): %: %.o $(ARCHIVE)
	@echo "LD $@"
	@$(LINK) $^ $(LIBS) -o $@

$(BUILD)/bench/generator: $(patsubst %.c,$(BUILD)/%.o,$(wildcard bench/load/*.c))
	@echo "LD $@"
	@$(LINK) $^ $(LIBS) -o $@

$(BUILD)/bench/plugins/family.so: bench/family.c bench/work.h include/taskd/plugin.h
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(COMPILE) -shared -fPIC $< -o $@

.PHONY: bench bench-wide bench-stalls bench-programs bench-list bench-report
bench-programs: all $(BUILD)/tests/fixtures/disk/faults.so \
	$(addprefix $(BUILD)/bench/,generator bare_http futex calls plugins/family.so)

bench bench-wide:
	@$(PACKAGES) install build bench
	@$(MAKE) --silent $(IN_PARALLEL) bench-programs
	@$(BENCH) $@ $(BENCH_OPTIONS)

bench-stalls: all $(BUILD)/tests/fixtures/disk/faults.so
	@$(PACKAGES) install test
	@mkdir -p $(BUILD)/bench
	@$(BENCH) $@ $(BENCH_OPTIONS)

bench-list bench-report:
	@$(BENCH) $@
