# make fuzz runs each tests/fuzz/fuzz_NAME.c under libFuzzer; make fuzz-NAME runs one. Seeds are in
# tests/fuzz/NAME/ and words in tests/fuzz/NAME.dict, where they exist. A finding is left in build-fuzz/.

FUZZ_SECONDS ?= 60
FUZZ_RUNS := $(patsubst tests/fuzz/fuzz_%.c,fuzz-%,$(wildcard tests/fuzz/fuzz_*.c))

$(BUILD)/tests/fuzz/%: $(BUILD)/tests/fuzz/%.o $(ARCHIVE)
	@echo "LD $@"
	@$(LINK) -fsanitize=fuzzer $(filter %.o,$^) $(ARCHIVE) $(LIBS) -o $@

# A command registers itself, so nothing draws its file from the archive.
$(BUILD)/tests/fuzz/fuzz_crontab: $(BUILD)/src/cli/import_crontab.o

.PHONY: fuzz $(FUZZ_RUNS)
fuzz: $(FUZZ_RUNS)

$(FUZZ_RUNS): fuzz-%:
	@$(PACKAGES) install build fuzz
	@$(MAKE) --no-print-directory build-fuzz/tests/fuzz/fuzz_$* BUILD=build-fuzz CC=clang CFLAGS='-O1 -g' \
		SANITIZE=address,undefined,fuzzer-no-link
	@mkdir -p build-fuzz/corpus/$*
	G_SLICE=always-malloc build-fuzz/tests/fuzz/fuzz_$* -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 \
		-print_final_stats=1 -artifact_prefix=build-fuzz/$*- $(addprefix -dict=,$(wildcard tests/fuzz/$*.dict)) \
		build-fuzz/corpus/$* $(wildcard tests/fuzz/$*/)
