# The Node SDK needs no build. make package-node leaves its package in $(BUILD)/sdk/node.

NODE_TOOLS := $(TOOLS)/node

.PHONY: package-node lint-node
package-node:
	@mkdir -p $(BUILD)/sdk/node
	@npm pack --loglevel=error --pack-destination $(BUILD)/sdk/node ./sdk/node

lint-all: lint-node
lint-node: $(NODE_TOOLS)/installed
	@cp src/ui/eslint.config.js $(NODE_TOOLS)
	@$(NODE_TOOLS)/node_modules/.bin/eslint --config $(NODE_TOOLS)/eslint.config.js sdk/node
	@$(NODE_TOOLS)/node_modules/.bin/tsc --project sdk/node --typeRoots $(NODE_TOOLS)/node_modules/@types

$(NODE_TOOLS)/installed: sdk/node/package.json
	@echo "Installing eslint, tsc and Node's types into $(TOOLS)"
	@mkdir -p $(@D)
	@cp $< $(@D)
	@cd $(@D) && npm install --loglevel=error --no-audit --no-fund --ignore-scripts >/dev/null
	@touch $@
