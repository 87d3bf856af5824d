# The assembler embeds these, so the compiler does not list them as dependencies, and LTO would lose them.
$(BUILD)/src/ui/ui.o: $(wildcard src/ui/web/*)
$(BUILD)/src/ui/ui.o: override CFLAGS += -fno-lto

UI_TOOLS := $(TOOLS)/ui

.PHONY: lint-ui screenshot test-firefox
lint-all: lint-ui
lint-ui: $(UI_TOOLS)/installed
	@cp src/ui/eslint.config.js $(UI_TOOLS)
	@$(UI_TOOLS)/node_modules/.bin/eslint --config $(UI_TOOLS)/eslint.config.js src/ui/web
	@$(UI_TOOLS)/node_modules/.bin/tsc --project src/ui

$(UI_TOOLS)/installed: src/ui/package.json
	@echo "Installing eslint and tsc into $(TOOLS)"
	@mkdir -p $(@D)
	@cp $< $(@D)
	@cd $(@D) && npm install --loglevel=error --no-audit --no-fund --ignore-scripts >/dev/null
	@touch $@

# The main browser tests, which `make test` runs in Chromium.
test-firefox: all
	@$(PACKAGES) install test firefox
	@TASKD_BROWSER=firefox $(PYTEST) -m site tests/e2e/test_dashboard*.py $(PYTEST_ARGS)

# Remakes docs/dashboard.png, and leaves a picture of each page in $(BUILD)/screenshots.
screenshot: all
	@$(PACKAGES) install test
	@TASKD_BUILD=$(BUILD) PYTHONPATH=tests/e2e $(PYTHON) tests/long/screenshots.py
