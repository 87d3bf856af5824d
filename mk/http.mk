# The yardstick for the HTTP path, and the check of the daemon against its own OpenAPI description.

$(BUILD)/bench/bare_http: $(BUILD)/bench/bare_http.o
	@echo "LD $@"
	@$(LINK) $^ $(LIBS) -o $@

SCHEMATHESIS_VERSION := 4.32.5
SCHEMATHESIS := $(TOOLS)/schemathesis-$(SCHEMATHESIS_VERSION)/bin/schemathesis

$(SCHEMATHESIS):
	@$(PACKAGES) install lint
	@echo "Installing schemathesis into $(TOOLS)"
	@$(PYTHON) -m venv $(TOOLS)/schemathesis-$(SCHEMATHESIS_VERSION)
	@$(@D)/pip install --quiet --disable-pip-version-check schemathesis==$(SCHEMATHESIS_VERSION)

.PHONY: test-openapi
test-openapi: all $(SCHEMATHESIS)
	@TASKD_BUILD=$(BUILD) PYTHONPATH=tests/e2e $(PYTHON) tests/long/openapi.py $(abspath $(SCHEMATHESIS))
