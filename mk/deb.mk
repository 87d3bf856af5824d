# make deb leaves the package in build/. make test-systemd tries it, and `make install`, under a real systemd.

DEB_TREE := $(BUILD)/deb/taskd-executor
BUILD_PACKAGE := env -u MAKEFLAGS -u MAKELEVEL -u BUILD -u SANITIZE dpkg-buildpackage --build=binary --no-sign

.PHONY: deb test-systemd
# In a copy, since dpkg-buildpackage cleans the tree and writes next to it.
deb:
	@$(PACKAGES) install build deb
	rm -rf $(BUILD)/deb && mkdir -p $(DEB_TREE)
	cp -R $(wildcard Makefile README.md CHANGELOG.md LICENSE) conf debian docs examples include mk monitoring plugins scripts src \
		sdk systemd $(DEB_TREE)
	cd $(DEB_TREE) && $(BUILD_PACKAGE)
	lintian --fail-on error,warning $(BUILD)/deb/taskd-executor_*.changes
	cp $(BUILD)/deb/taskd-executor_*.deb $(BUILD)/

# The package that the upgrade is tried from. Without the git history there is none, and that test is skipped.
RELEASE_0_1 := b67a2118df19e351f4fe0ac1c6ccd9f0ecac5e55
OLD_DEB_FOLDER := $(TOOLS)/release-0.1

$(OLD_DEB_FOLDER)/built:
	@$(PACKAGES) install build deb
	rm -rf $(@D) && mkdir -p $(@D)/taskd-executor
	git archive $(RELEASE_0_1) | tar -x -C $(@D)/taskd-executor
	cd $(@D)/taskd-executor && $(BUILD_PACKAGE)
	rm -r $(@D)/taskd-executor && touch $@

test-systemd: deb testable $(shell git cat-file -e $(RELEASE_0_1) 2>/dev/null && echo $(OLD_DEB_FOLDER)/built)
	@$(PACKAGES) install root
	@$(PYTEST) tests/systemd $(PYTEST_ARGS)
