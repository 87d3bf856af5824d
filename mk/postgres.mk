# The assembler embeds these, so the compiler does not list them as dependencies.
$(BUILD)/src/store/postgres/schema.o: $(wildcard src/store/postgres/sql/*.sql)
