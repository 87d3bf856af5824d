# The host program and the shipped plugins.

COMPILE_PLAIN = $(CC) -std=gnu17 -D_GNU_SOURCE -DTASKD_VERSION='"$(VERSION)"' -Isrc -Iinclude -Wall -Wextra -pthread \
	$(CPPFLAGS) $(CFLAGS)

# Whatever BUILD and SANITIZE say there is one plugins/NAME.so, so it is never instrumented.
SHIPPED_PLUGINS := plugins/demo.so plugins/exec.so plugins/http.so
PLUGIN_PACKAGES_demo := nettle
PLUGIN_PACKAGES_http := libcurl nettle zlib

plugins/demo.so: plugins/demo.c
plugins/exec.so: $(wildcard plugins/exec/*.[ch] src/host/runtime/process_tree.[ch]) plugins/setting_shapes.h
plugins/http.so: $(wildcard plugins/http/*.[ch]) plugins/setting_shapes.h

# The symbol tells src/config/handler_rules.c that a file is ours, and not a user's plugin of the same name.
$(SHIPPED_PLUGINS): plugins/%.so: include/taskd/plugin.h Makefile mk/plugins.mk | libraries
	@echo "CC $@"
	@$(COMPILE_PLAIN) -shared -fPIC -fvisibility=hidden -Wl,--defsym=taskd_shipped_plugin=1 $(LDFLAGS) $(filter %.c,$^) \
		$(if $(PLUGIN_PACKAGES_$*),$(shell pkg-config --cflags --libs $(PLUGIN_PACKAGES_$*))) -o $@

# taskd finds its shipped plugins beside its host, in a build folder as when installed.
$(BUILD)/plugins/%.so: | plugins/%.so
	@mkdir -p $(@D)
	@ln -sfr plugins/$*.so $@

# The handler's side of a call is in the daemon too, for isolation `none` and `taskd try`.
RUNTIME_SOURCES := $(wildcard src/host/runtime/*.c)
$(ARCHIVE) $(BUILD)/taskd: $(RUNTIME_SOURCES:%.c=$(BUILD)/%.o)

# Not instrumented either: a sanitizer would take over the crashes that the host is there to report.
HOST_SOURCES := $(wildcard src/host/*.c) $(RUNTIME_SOURCES)
HOST_OBJECTS := $(HOST_SOURCES:%.c=$(BUILD)/host/%.o)

$(BUILD)/host/%.o: %.c Makefile | libraries
	@mkdir -p $(@D)
	@echo "CC $< (host)"
	@$(COMPILE_PLAIN) -MMD -MP -c $< -o $@

# Bound at the start, so that a crash report needs nothing of the loader.
$(BUILD)/taskd-host: $(HOST_OBJECTS)
	@echo "LD $@"
	@$(CC) -pthread -static-libgcc -Wl,-z,now $(CFLAGS) $(LDFLAGS) $^ -o $@

.PHONY: plugins
plugins: $(BUILD)/taskd-host $(SHIPPED_PLUGINS) $(SHIPPED_PLUGINS:%=$(BUILD)/%)
all: plugins

CYCLES ?= 1000

.PHONY: bench-plugins test-plugin-churn test-accidents
bench-plugins: plugins $(BUILD)/bench/futex $(BUILD)/bench/calls
	@$(BUILD)/bench/futex
	@for isolation in none plugin worker; do for threads in 1 8; do \
		$(BUILD)/bench/calls $$isolation $$threads || exit; done; done

test-plugin-churn: testable
	@$(WITH_HARNESS) tests/long/plugin_churn.py $(CYCLES)

test-accidents: testable
	@$(WITH_HARNESS) tests/long/accidents_beside_mail.py $(CYCLES)

# The reference library for the http plugin's signatures, which Debian does not have.
WEBHOOK_LIBRARY_VERSION := 1.4.2
WEBHOOK_LIBRARY := $(TOOLS)/standardwebhooks/standardwebhooks-$(WEBHOOK_LIBRARY_VERSION).dist-info

$(WEBHOOK_LIBRARY):
	@echo "Installing standardwebhooks into $(TOOLS)"
	@rm -rf $(@D)
	@PIP_ROOT_USER_ACTION=ignore $(PYTHON) -m pip install --quiet --disable-pip-version-check --target $(@D) \
		standardwebhooks==$(WEBHOOK_LIBRARY_VERSION)

test-e2e: $(WEBHOOK_LIBRARY)
