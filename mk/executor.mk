# The executor's benchmark, and what the exec plugin needs beside its own file.

$(BUILD)/bench/executor: $(BUILD)/bench/executor.o $(ARCHIVE)
	@echo "LD $@"
	@$(LINK) $^ $(LIBS) -o $@

plugins/exec.so: plugins/exec_keeper.h
