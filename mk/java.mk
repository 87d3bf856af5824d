# The Java SDK. make package-java leaves its jars in $(BUILD)/sdk/java, and `mvn -f sdk/java install` installs them.

JAVA_BUILD := $(BUILD)/sdk/java
JAVA_SOURCES := $(shell find sdk/java -name target -prune -o -name test -prune -o -type f -print 2>/dev/null)
# A repository of its own, so that the tests leave nothing in the user's.
MAVEN = MAVEN_OPTS='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' mvn --quiet --batch-mode -Dstyle.color=never \
	-Dmaven.repo.local=$(abspath $(TOOLS)/maven)

.PHONY: package-java lint-java java-test-programs test-spring-boot-4
package-java: $(JAVA_BUILD)/installed

$(JAVA_BUILD)/installed: $(JAVA_SOURCES)
	@echo "MVN sdk/java"
	@rm -rf $(@D) && mkdir -p $(@D) && cp -R sdk/java $(@D)/source && rm -rf $(@D)/source/*/target
	@$(MAVEN) --file $(@D)/source install org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
	@cp $(@D)/source/*/target/*.jar $(@D)
	@mkdir $(@D)/lib && cp $(@D)/source/taskd/target/*.jar $(@D)/source/taskd/target/dependency/* $(@D)/lib
	@touch $@

$(JAVA_BUILD)/conformance.jar: $(wildcard sdk/java/test/*.java) $(JAVA_BUILD)/installed
	@echo "JAVAC $@"
	@javac --release 17 -Xlint:all -Werror -cp '$(@D)/lib/*' -d $(@D)/classes $(filter %.java,$^)
	@cd $(@D) && { echo 'Class-Path: .'; printf '  %s\n' lib/*; } >manifest && \
		jar --create --file $(@F) --manifest manifest --main-class conformance.Handlers -C classes .

# Outside the checkout, as a user's project is.
$(JAVA_BUILD)/shop.jar $(JAVA_BUILD)/shop-on-boot-4.jar: $(shell find tests/fixtures/java -type f 2>/dev/null) $(JAVA_BUILD)/installed
	@echo "MVN tests/fixtures/java"
	@folder=$$(mktemp -d) && trap 'rm -r "$$folder"' EXIT && cp -R tests/fixtures/java/. "$$folder" && \
		$(if $(findstring boot-4,$(@F)),sed -i 's|<version>3\.[0-9.]*<|<version>4.2.0<|' "$$folder/pom.xml" &&) \
		$(MAVEN) --file "$$folder" package && cp "$$folder/target/shop.jar" $@

test-e2e: java-test-programs
java-test-programs:
	@if command -v mvn >/dev/null && javac --release 17 -version >/dev/null 2>&1; then \
		$(MAKE) --silent $(JAVA_BUILD)/conformance.jar $(JAVA_BUILD)/shop.jar; \
	else echo "The Java SDK's tests are skipped: they need Maven, and a JDK from 17 on"; fi

test-spring-boot-4: testable $(JAVA_BUILD)/shop.jar $(JAVA_BUILD)/shop-on-boot-4.jar
	@SHOP_JAR=shop-on-boot-4.jar $(PYTEST) tests/e2e/test_spring_starter.py $(PYTEST_ARGS)

lint-all: lint-java
lint-java: $(JAVA_BUILD)/installed
	@$(MAVEN) --file sdk/java --non-recursive checkstyle:check
