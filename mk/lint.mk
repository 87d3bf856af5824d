# make lint and make format. Another file adds a check with `lint-all: lint-NAME`.

FIND_CODE = $(shell find $(wildcard src include plugins examples tests bench scripts) -name node_modules -prune \
	-o -type f \( $(1) \) -print)
C_FILES = $(call FIND_CODE,-name '*.[ch]' -o -name '*.cpp' -o -name '*.cc')
SHELL_FILES = $(call FIND_CODE,-name '*.sh') .ci/run $(wildcard debian/*.post* debian/*.pre*)
# How far clang's analyzer follows the paths through a function. Its own default, 225000, takes four times as long.
ANALYZER_NODES ?= 30000
LINTED := $(BUILD)/lint/$(ANALYZER_NODES)
LINT_STAMPS := $(patsubst %.c,$(LINTED)/%.ok,$(call FIND_CODE,-name '*.c'))

# Debian has no ruff.
RUFF_VERSION := 0.6.9
RUFF := $(TOOLS)/ruff-$(RUFF_VERSION)/bin/ruff

.PHONY: lint lint-all lint-format lint-c lint-python lint-shell lint-cycles format
lint:
	@$(PACKAGES) install build lint
	@$(MAKE) $(IN_PARALLEL) --keep-going --output-sync lint-all
	@echo "lint found nothing"

lint-all: lint-format lint-cycles lint-shell lint-python lint-c

lint-format:
	@clang-format --dry-run --Werror $(C_FILES)

lint-cycles: all
	@cd $(BUILD) && $(PYTHON) $(CURDIR)/scripts/check-cycles.py \
		$(patsubst %.c,%.o,src/cli/main.c $(SOURCES) $(RUNTIME_SOURCES))
	@cd $(BUILD)/host && $(PYTHON) $(CURDIR)/scripts/check-cycles.py $(HOST_SOURCES:.c=.o)

lint-shell:
	@shellcheck $(SHELL_FILES)

lint-python: $(RUFF)
	@$(RUFF) check --quiet
	@$(RUFF) format --check --quiet

lint-c: $(LINT_STAMPS)

# GLib marks the calls that are newer than its least version.
LEAST_GLIB = GLIB_VERSION_$(shell awk '$$3 == "lib:glib-2.0" { sub(/\./, "_", $$4); print $$4 }' scripts/packages.txt)

# Really compiled, since some of gcc's warnings come from its optimiser.
$(LINTED)/%.ok: %.c .clang-tidy
	@mkdir -p $(@D)
	@$(COMPILE) -DGLIB_VERSION_MIN_REQUIRED=$(LEAST_GLIB) -DGLIB_VERSION_MAX_ALLOWED=$(LEAST_GLIB) \
		-g0 -Werror -MMD -MP -MT $@ -MF $(@:.ok=.d) -S $< -o /dev/null
	@clang-tidy --quiet $< -- $(SOURCE_FLAGS) -fno-caret-diagnostics \
		-Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES)
	@touch $@

$(RUFF):
	@echo "Installing ruff into $(TOOLS)"
	@$(PYTHON) -m venv $(TOOLS)/ruff-$(RUFF_VERSION)
	@$(@D)/pip install --quiet --disable-pip-version-check ruff==$(RUFF_VERSION)

format:
	@$(PACKAGES) install lint
	@$(MAKE) --no-print-directory $(RUFF)
	@clang-format -i $(C_FILES)
	@$(RUFF) check --quiet --fix-only
	@$(RUFF) format --quiet
