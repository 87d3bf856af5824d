# `make` builds; the other targets live in mk/, one file for each job.

VERSION := 0.2.0
BUILD ?= build
CFLAGS ?= -O2 -g
# Tools that are fetched for tests and lint, and outlive `make clean`.
TOOLS := build-tools

LIBRARIES := glib-2.0 gnutls yaml-0.1 libmicrohttpd libcjson sqlite3 libpq libsystemd libcurl zlib
LIBRARY_CFLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES) 2>/dev/null))
LIBS := -Wl,--as-needed $(shell pkg-config --libs $(LIBRARIES) 2>/dev/null) -lm

INSTRUMENT := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
SOURCE_FLAGS = -std=gnu17 -D_GNU_SOURCE -DTASKD_VERSION='"$(VERSION)"' -Isrc -Iinclude $(LIBRARY_CFLAGS)
COMPILE = $(CC) $(SOURCE_FLAGS) -Wall -Wextra -pthread $(INSTRUMENT) $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) -pthread $(INSTRUMENT) $(CFLAGS) $(LDFLAGS)

# Everything but the two programs' entry points, so that a module's test links only what it uses.
SOURCES := $(filter-out src/cli/main.c src/host/%,$(wildcard src/*/*.c src/*/*/*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
ARCHIVE := $(BUILD)/libtaskd.a

.PHONY: all clean
.DELETE_ON_ERROR:
all: libraries $(BUILD)/taskd

# The Makefile holds the version, on which the daemon and its host program must agree.
$(BUILD)/%.o: %.c Makefile | libraries
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(COMPILE) -MMD -MP -c $< -o $@

$(ARCHIVE): $(OBJECTS)
	@rm -f $@
	@$(AR) rcsTP $@ $^

# Not from the archive: nothing refers to a command's file, since each registers itself.
$(BUILD)/taskd: $(BUILD)/src/cli/main.o $(OBJECTS)
	@echo "LD $@"
	@$(LINK) $^ $(LIBS) -o $@

$(BUILD)/tests/unit/%: $(BUILD)/tests/unit/%.o $(ARCHIVE)
	@echo "LD $@"
	@$(LINK) $^ $(LIBS) -lcmocka -o $@

.PRECIOUS: $(BUILD)/%.o

clean:
	rm -rf $(BUILD) plugins/*.so

include $(wildcard mk/*.mk)
-include $(shell find $(BUILD) -name deb -prune -o -name '*.d' -print 2>/dev/null)
