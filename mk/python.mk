# The Python SDK needs no build. make package-python leaves its wheel in $(BUILD)/sdk/python.

# Django 6 needs Python 3.12. Where $(PYTHON) is older, micromamba fetches that; without it, those tests are skipped.
DJANGO_ENV := $(TOOLS)/django
MYPY_ENV := $(TOOLS)/mypy
PIP_INSTALL = -m pip install --quiet --disable-pip-version-check --no-compile --root-user-action=ignore
CYCLES ?= 1000

.PHONY: package-python lint-python-types django-environment test-python-churn test-python-versions
# From a copy, since setuptools writes beside the sources.
package-python:
	@$(PACKAGES) install wheel
	@rm -rf $(BUILD)/sdk/python-source && mkdir -p $(BUILD)/sdk && cp -r sdk/python $(BUILD)/sdk/python-source
	@$(PYTHON) -m pip wheel --quiet --disable-pip-version-check --no-build-isolation --no-deps \
		--wheel-dir $(BUILD)/sdk/python $(BUILD)/sdk/python-source
	@ls $(BUILD)/sdk/python/*.whl

test-e2e: django-environment
django-environment:
	@if $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12))' || command -v micromamba >/dev/null; then \
		$(MAKE) --silent $(DJANGO_ENV)/installed; \
	else \
		echo "Skipping the tests of Django, which need Python 3.12 or micromamba"; \
	fi

$(DJANGO_ENV)/installed: examples/shop/requirements.txt
	@echo "Installing Django into $(TOOLS)"
	@rm -rf $(@D)
	@if $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12))'; then $(PYTHON) -m venv $(@D); \
	else micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge python=3.12 pip; fi
	@$(@D)/bin/python $(PIP_INSTALL) --requirement $<
	@touch $@

lint-all: lint-python-types
lint-python-types: $(MYPY_ENV)/installed
	@cd sdk/python && $(CURDIR)/$(MYPY_ENV)/bin/mypy --no-error-summary --cache-dir $(CURDIR)/$(MYPY_ENV)/cache

$(MYPY_ENV)/installed: sdk/python/requirements-lint.txt
	@echo "Installing mypy into $(TOOLS)"
	@$(PYTHON) -m venv $(@D)
	@$(@D)/bin/python $(PIP_INSTALL) --requirement $<
	@touch $@

test-python-churn: testable
	@$(WITH_HARNESS) tests/long/python_churn.py $(CYCLES)

# The SDK's tests on the oldest Python that it supports, and on the newest.
test-python-versions: testable
	@for version in 3.10 3.14; do \
		env=$(CURDIR)/$(TOOLS)/python-$$version; \
		[ -d $$env ] || micromamba create --yes --quiet --prefix $$env --channel conda-forge \
			python=$$version pytest pyyaml || exit; \
		PATH="$$env/bin:$$PATH" TASKD_BUILD=$(BUILD) python3 -m pytest \
			$(patsubst %,tests/e2e/test_python_%.py,payloads client handlers) || exit; \
	done
