# make install and make uninstall, with PREFIX and DESTDIR. The program finds its host and plugins from its own
# place, so PREFIX is not compiled in.

PREFIX ?= /usr/local
SYSTEM_WIDE = $(filter /usr /usr/local,$(PREFIX:%/=%))
# The commands look in /etc/taskd by default, so a system-wide install keeps its configuration there.
SYSCONFDIR ?= $(if $(SYSTEM_WIDE),/etc,$(PREFIX)/etc)
UNITDIR ?= $(PREFIX)/lib/systemd/system
PKGCONFIGDIR ?= $(PREFIX)/lib/pkgconfig
DOCDIR ?= $(PREFIX)/share/doc/taskd
MANDIR ?= $(PREFIX)/share/man

ROOT = $(DESTDIR)$(PREFIX)
CONFIGURATION = $(DESTDIR)$(SYSCONFDIR)/taskd
MANUAL = $(DESTDIR)$(MANDIR)/man1
COMPLETION = $(ROOT)/share/bash-completion/completions/taskd
# Laid out as in the source, so that the manual's links hold.
DOCUMENTS = README.md CHANGELOG.md conf/pools.yml include/taskd/plugin.h $(wildcard docs/*.* monitoring/* examples/*.md) \
	$(filter-out %.sqlite3,$(wildcard examples/*/*.* examples/shop/shop/*.py))
# The configuration may hold tokens and passwords.
PROTECT = install -d -m 750 -g taskd $(SYSCONFDIR)/taskd
# True when the files go live on a machine whose systemd will see them.
SYSTEMD_IS_OURS = [ -z "$(DESTDIR)" ] && [ -n "$(SYSTEM_WIDE)" ] && [ "$$(id -u)" = 0 ] && [ -d /run/systemd/system ]

.PHONY: install uninstall
install: all
	install -D -m 755 $(BUILD)/taskd "$(ROOT)/bin/taskd"
	install -D -m 755 $(BUILD)/taskd-host "$(ROOT)/lib/taskd/taskd-host"
	install -D -m 644 -t "$(ROOT)/lib/taskd/plugins" $(SHIPPED_PLUGINS)
	@# These copies are given to an interpreter, so none keeps a #! line.
	@for file in $(OWN_SDK_FILES:sdk/%=%); do \
		sed '1s|^#!.*||' sdk/$$file | install -D -m 644 /dev/stdin "$(ROOT)/lib/taskd/own-sdk/$$file" || exit; done
	install -D -m 644 -t "$(ROOT)/include/taskd" include/taskd/plugin.h
	@for file in $(DOCUMENTS); do install -D -m 644 $$file "$(DESTDIR)$(DOCDIR)/$$file" || exit; done
	install -D -m 644 systemd/taskd.sysusers "$(ROOT)/lib/sysusers.d/taskd.conf"
	install -D -m 644 systemd/taskd.tmpfiles "$(ROOT)/lib/tmpfiles.d/taskd.conf"
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|; s|@SYSCONFDIR@|$(SYSCONFDIR)|' mk/taskd.pc.in \
		| install -D -m 644 /dev/stdin "$(DESTDIR)$(PKGCONFIGDIR)/taskd.pc"
	sed -e 's|=/usr/bin/|=$(PREFIX)/bin/|; s|/etc/taskd|$(SYSCONFDIR)/taskd|; s|file:/.*/docs/|file:$(DOCDIR)/docs/|' \
		systemd/taskd.service | install -D -m 644 /dev/stdin "$(DESTDIR)$(UNITDIR)/taskd.service"
	install -m 644 systemd/taskd-shutdown.service "$(DESTDIR)$(UNITDIR)"
	umask 022 && $(BUILD)/taskd manual --into "$(MANUAL)"
	$(BUILD)/taskd completion | install -D -m 644 /dev/stdin "$(COMPLETION)"
	install -d -m 755 "$(CONFIGURATION)/plugins"
	@# The defaults would override an owner's application.yml, so any configuration at all is left alone.
	@ls "$(CONFIGURATION)" | grep -Eq '\.(ya?ml|properties)$$' || install -v -m 644 conf/pools.yml "$(CONFIGURATION)"
	@if $(SYSTEMD_IS_OURS); then \
		systemd-sysusers taskd.conf && systemd-tmpfiles --create taskd.conf && $(PROTECT) && systemctl daemon-reload && \
		echo "Start it with: systemctl enable --now taskd"; \
	elif [ -z "$(DESTDIR)" ]; then \
		echo "To run it under systemd, as root:"; \
		echo "  systemd-sysusers $(PREFIX)/lib/sysusers.d/taskd.conf"; \
		echo "  systemd-tmpfiles --create $(PREFIX)/lib/tmpfiles.d/taskd.conf"; \
		echo "  $(PROTECT)"; \
		echo "  systemctl link $(UNITDIR)/taskd-shutdown.service"; \
		echo "  systemctl enable --now $(UNITDIR)/taskd.service"; \
	fi

uninstall:
	@if $(SYSTEMD_IS_OURS) && [ -e "$(UNITDIR)/taskd.service" ]; then \
		systemctl disable --now taskd && systemctl stop taskd-shutdown; fi
	@if cmp -s "$(DESTDIR)$(DOCDIR)/conf/pools.yml" "$(CONFIGURATION)/pools.yml"; then \
		rm "$(CONFIGURATION)/pools.yml"; fi
	rm -f "$(ROOT)/bin/taskd" "$(ROOT)/lib/taskd/taskd-host" $(SHIPPED_PLUGINS:%="$(ROOT)/lib/taskd/%") \
		"$(ROOT)/lib/sysusers.d/taskd.conf" "$(DESTDIR)$(PKGCONFIGDIR)/taskd.pc" "$(DESTDIR)$(UNITDIR)/taskd.service"
	rm -f "$(DESTDIR)$(UNITDIR)/taskd-shutdown.service"
	rm -f "$(ROOT)/lib/tmpfiles.d/taskd.conf" "$(COMPLETION)" "$(MANUAL)/taskd.1" "$(MANUAL)"/taskd-*.1
	rm -rf "$(ROOT)/lib/taskd/own-sdk" "$(ROOT)/include/taskd" "$(ROOT)/share/doc/taskd"
	@rmdir "$(ROOT)/lib/taskd/plugins" "$(ROOT)/lib/taskd" "$(CONFIGURATION)/plugins" "$(CONFIGURATION)" \
		2>/dev/null || true
	@if $(SYSTEMD_IS_OURS); then systemctl daemon-reload; fi
	@echo "Your own configuration and plugins, the stored tasks, backups and the user taskd remain."
