# The host program and the shipped plugins: each plugins/NAME.c becomes plugins/NAME.so.

# Whatever BUILD and SANITIZE say there is one plugins/NAME.so, so it is never instrumented.
PLUGIN_SOURCES := $(wildcard plugins/demo.c plugins/exec.c plugins/http.c)
SHIPPED_PLUGINS := $(PLUGIN_SOURCES:.c=.so)
PLUGIN_PACKAGES_demo := nettle
PLUGIN_PACKAGES_http := libcurl

plugins/%.so: plugins/%.c include/taskd/plugin.h
	@echo "CC $<"
	@$(CC) -std=gnu17 -D_GNU_SOURCE -DTASKD_VERSION='"$(VERSION)"' -Iinclude -Wall -Wextra -pthread -shared \
		-fPIC -fvisibility=hidden $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) $< \
		$(if $(PLUGIN_PACKAGES_$*),$(shell pkg-config --cflags --libs $(PLUGIN_PACKAGES_$*))) -o $@

all: $(SHIPPED_PLUGINS)
