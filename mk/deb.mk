# make deb leaves the package in build/. make test-systemd tries it, and `make install`, under a real systemd.

DEB_TREE := $(BUILD)/deb/taskd-executor

.PHONY: deb test-systemd
# In a copy, since dpkg-buildpackage cleans the tree and writes next to it.
deb:
	@$(PACKAGES) install build deb
	rm -rf $(BUILD)/deb && mkdir -p $(DEB_TREE)
	cp -R $(wildcard Makefile README.md CHANGELOG.md LICENSE) conf debian docs examples include mk monitoring plugins scripts src \
		sdk systemd $(DEB_TREE)
	cd $(DEB_TREE) && env -u MAKEFLAGS -u MAKELEVEL -u BUILD -u SANITIZE dpkg-buildpackage --build=binary --no-sign
	lintian --fail-on error,warning $(BUILD)/deb/taskd-executor_*.changes
	cp $(BUILD)/deb/taskd-executor_*.deb $(BUILD)/

test-systemd: deb testable
	@$(PACKAGES) install root
	@$(PYTEST) tests/systemd $(PYTEST_ARGS)
