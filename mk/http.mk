# The check of the daemon against its own OpenAPI description.

SCHEMATHESIS_VERSION := 4.32.5
SCHEMATHESIS := $(TOOLS)/schemathesis-$(SCHEMATHESIS_VERSION)/bin/schemathesis

$(SCHEMATHESIS):
	@$(PACKAGES) install lint
	@echo "Installing schemathesis into $(TOOLS)"
	@$(PYTHON) -m venv $(TOOLS)/schemathesis-$(SCHEMATHESIS_VERSION)
	@$(@D)/pip install --quiet --disable-pip-version-check schemathesis==$(SCHEMATHESIS_VERSION)

.PHONY: test-openapi
test-openapi: testable $(SCHEMATHESIS)
	@$(WITH_HARNESS) tests/long/openapi.py $(abspath $(SCHEMATHESIS))
