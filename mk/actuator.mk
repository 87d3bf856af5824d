# The Actuator against real Spring Boot, Spring Boot Admin and Prometheus; and target-wait under a real load.

INTEROP := $(BUILD)/interop

$(INTEROP)/spring.built: $(wildcard tests/interop/spring/*)
	@$(PACKAGES) install interop
	mvn -q -B -f tests/interop/spring/pom.xml dependency:copy-dependencies -DoutputDirectory=$(abspath $(INTEROP)/jars)
	javac -parameters -cp '$(INTEROP)/jars/*' -d $(INTEROP)/classes tests/interop/spring/*.java
	@touch $@

$(INTEROP)/python.built:
	@$(PACKAGES) install interop
	$(PYTHON) -m pip install -q --target $(INTEROP)/python playwright
	@touch $@

.PHONY: interop test-tuning
# Leaves screenshots of Admin's pages in $(INTEROP)/screenshots.
interop: testable $(INTEROP)/spring.built $(INTEROP)/python.built
	@scripts/unpack.sh prometheus prometheus $(TOOLS)/bin
	@PYTHONPATH=$(INTEROP)/python $(PYTEST) tests/interop $(PYTEST_ARGS)

# Needs an otherwise idle machine.
test-tuning: testable
	@$(PYTEST) -s tests/long/step_load.py
