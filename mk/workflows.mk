# The long run of durable steps. KILLS is for each store.

.PHONY: test-workflow-kills
test-workflow-kills: testable
	@$(WITH_HARNESS) tests/long/workflow_kills.py $(KILLS)
