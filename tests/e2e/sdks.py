"""Where the Node and Java SDKs are, and the marks that skip their tests without them."""

import shutil

import pytest
from harness import BUILD, ROOT

NODE_SDK = ROOT / "sdk" / "node"
JARS = BUILD / "sdk" / "java"
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs node")
needs_java = pytest.mark.skipif(
    not shutil.which("java") or not (JARS / "shop.jar").exists(), reason="needs `make java-test-programs`"
)
