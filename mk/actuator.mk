# The Actuator against real Spring Boot, Spring Boot Admin and Prometheus; and target-wait under a real load.

INTEROP := $(BUILD)/interop

$(INTEROP)/spring.built: $(wildcard tests/interop/spring/*)
	mvn -q -B -f tests/interop/spring/pom.xml dependency:copy-dependencies -DoutputDirectory=$(abspath $(INTEROP)/jars)
	javac -parameters -cp '$(INTEROP)/jars/*' -d $(INTEROP)/classes tests/interop/spring/*.java
	@touch $@

$(INTEROP)/python.built:
	$(PYTHON) -m pip install -q --target $(INTEROP)/python playwright
	@touch $@

.PHONY: interop test-tuning
# Needs Maven, a JDK and Chromium. Leaves screenshots of Admin's pages in $(INTEROP)/screenshots.
interop: all $(INTEROP)/spring.built $(INTEROP)/python.built
	@command -v prometheus >/dev/null || test -x $(TOOLS)/bin/prometheus || scripts/unpack.sh prometheus prometheus $(TOOLS)/bin
	@PYTHONPATH=$(INTEROP)/python $(PYTEST) tests/interop $(PYTEST_ARGS)

# Needs an otherwise idle machine.
test-tuning: all
	@$(PYTEST) -s tests/long/step_load.py
