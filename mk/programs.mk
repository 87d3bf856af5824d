# taskd's own copies of the SDKs, with which it runs the *_tasks.py and *_tasks.mjs files in a plugin folder.

OWN_SDK_LINKS := $(BUILD)/own-sdk/python/taskd $(BUILD)/own-sdk/node
OWN_SDK_FILES := $(shell find sdk/python/taskd -name '*.py' 2>/dev/null) $(wildcard sdk/node/*.mjs sdk/node/package.json)

$(OWN_SDK_LINKS): $(BUILD)/own-sdk/%:
	@mkdir -p $(@D)
	@ln -sfnr sdk/$* $@

plugins: $(OWN_SDK_LINKS)
