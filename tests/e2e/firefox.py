"""Firefox below Selenium's interface. Debian has no geckodriver, so each command becomes WebDriver BiDi."""

import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from browsing import Browsing
from harness import PATIENCE, until
from selenium import webdriver
from selenium.common import exceptions
from selenium.webdriver.common.keys import Keys
from wsproto import ConnectionType, WSConnection, events

ELEMENT = "element-6066-11e4-a52e-4f735466cecf"  # WebDriver's name for a reference to one
MODIFIERS = {Keys.CONTROL, Keys.SHIFT, Keys.ALT}
TURNED_OFF = """
    app.normandy.enabled app.update.auto browser.newtabpage.enabled browser.region.update.enabled
    browser.safebrowsing.blockedURIs.enabled browser.safebrowsing.downloads.enabled
    browser.safebrowsing.malware.enabled browser.safebrowsing.phishing.enabled browser.search.update
    browser.topsites.contile.enabled datareporting.healthreport.uploadEnabled
    datareporting.policy.dataSubmissionEnabled datareporting.usage.uploadEnabled dom.push.connection.enabled
    extensions.blocklist.enabled extensions.getAddons.cache.enabled extensions.systemAddon.update.enabled
    extensions.update.enabled media.gmp-manager.updateEnabled network.captive-portal-service.enabled
    network.connectivity-service.enabled network.prefetch-next toolkit.telemetry.enabled
    browser.download.alwaysOpenPanel"""
PREFERENCES = dict.fromkeys(TURNED_OFF.split(), False) | {
    "browser.region.network.url": "",
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "browser.download.folderList": 2,
}

# Each takes the element, then the command's other parameters.
SCRIPTS = {
    "getElementText": "(element) => element.innerText.trim()",
    "getElementProperty": "(element, { name }) => element[name]",
    "getElementValueOfCssProperty": "(element, { propertyName }) => getComputedStyle(element)[propertyName]",
    "getPageSource": "() => document.documentElement.outerHTML",
    "w3cGetActiveElement": "() => document.activeElement",
    "goBack": "() => history.back()",
    "findElements": """(_, { using, value }) => {
        if (using !== "xpath") return [...document.querySelectorAll(value)];
        const found = document.evaluate(value, document, null, XPathResult.ORDERED_NODE_SNAPSHOT_TYPE);
        return Array.from({ length: found.snapshotLength }, (_, index) => found.snapshotItem(index));
    }""",
}
# WebDriver gives a DOMRect or the like as its toJSON(), and BiDi as an object without members.
AS_JSON = """async (...given) => {
    const plain = (value) => Array.isArray(value) ? value.map(plain) : value?.toJSON?.() ?? value;
    return plain(await (function () { %s })(...given));
}"""
FOCUS = """(element) => {
    if (document.activeElement === element) return;
    element.focus();
    if (element.selectionStart != null) element.selectionStart = element.value.length;
}"""


class Connection:
    """One command at a time. Keeps the errors that pages log meanwhile."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.websocket = WSConnection(ConnectionType.CLIENT)
        self.errors, self.last_id = [], 0
        self.socket.sendall(self.websocket.send(events.Request(f"127.0.0.1:{port}", "/session")))
        assert isinstance(self.next_event(), events.AcceptConnection)

    def next_event(self):
        while not (event := next(self.websocket.events(), None)):
            self.websocket.receive_data(self.socket.recv(1 << 16) or None)
        return event

    def next_message(self):
        parts = [self.next_event()]
        while not parts[-1].message_finished:
            parts.append(self.next_event())
        return json.loads("".join(part.data for part in parts))

    def call(self, method, **params):
        self.last_id += 1
        text = json.dumps({"id": self.last_id, "method": method, "params": params})
        self.socket.sendall(self.websocket.send(events.TextMessage(text)))
        while (message := self.next_message()).get("id") != self.last_id:
            if message.get("method") == "log.entryAdded" and message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        if message.get("error") in ("no such node", "no such element"):
            raise exceptions.StaleElementReferenceException(message["message"])
        if "error" in message:
            raise exceptions.WebDriverException(f"{method}: {message['error']}: {message['message']}")
        return message["result"]


def to_bidi(value):
    if isinstance(value, dict) and ELEMENT in value:
        return {"sharedId": value[ELEMENT]}
    if isinstance(value, dict):
        return {"type": "object", "value": [[name, to_bidi(member)] for name, member in value.items()]}
    if isinstance(value, list):
        return {"type": "array", "value": [to_bidi(item) for item in value]}
    kinds = {str: "string", bool: "boolean", int: "number", float: "number"}
    return {"type": "null"} if value is None else {"type": kinds[type(value)], "value": value}


def from_bidi(remote):
    if remote["type"] == "node":
        return {ELEMENT: remote["sharedId"]}
    if remote["type"] == "array":
        return [from_bidi(item) for item in remote["value"]]
    if remote["type"] == "object":
        return {name: from_bidi(member) for name, member in remote["value"]}
    return remote.get("value")


def keystrokes(text):
    """A modifier stays down until Keys.NULL or the end."""
    held = []
    for key in text + Keys.NULL:
        if key == Keys.NULL:
            yield from ({"type": "keyUp", "value": modifier} for modifier in held)
            held = []
            continue
        yield {"type": "keyDown", "value": key}
        if key in MODIFIERS:
            held.append(key)
        else:
            yield {"type": "keyUp", "value": key}


class Translator:
    """Stands where Selenium expects its connection to a driver."""

    def __init__(self, port):
        self.connection = Connection(port)
        self.connection.call("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        self.connection.call("session.subscribe", events=["log.entryAdded"])
        self.tab = self.connection.call("browsingContext.create", type="tab")["context"]

    def in_tab(self, method, **params):
        return self.connection.call(method, context=self.tab, **params)

    def run(self, function, *arguments):
        reply = self.connection.call(
            "script.callFunction",
            functionDeclaration=function,
            arguments=[to_bidi(argument) for argument in arguments],
            target={"context": self.tab},
            awaitPromise=True,
        )
        if reply["type"] == "exception":
            raise exceptions.JavascriptException(reply["exceptionDetails"]["text"])
        return from_bidi(reply["result"])

    def act(self, sources):
        for action in (action for source in sources for action in source["actions"]):
            if isinstance(element := action.get("origin"), dict):
                self.run("(element) => element.scrollIntoView({ block: 'nearest' })", element)
                action["origin"] = {"type": "element", "element": to_bidi(element)}
        self.in_tab("input.performActions", actions=sources)

    def translate(self, command, params):
        element = {ELEMENT: params["id"]} if "id" in params else None
        if element and not self.run("(element) => element.isConnected", element):
            raise exceptions.StaleElementReferenceException(command)
        match command:
            case "newSession":
                return {"sessionId": self.tab, "capabilities": {}}
            case "get":
                self.in_tab("browsingContext.navigate", url=params["url"], wait="complete")
            case "w3cExecuteScript":
                return self.run(AS_JSON % params["script"], *params["args"])
            case "actions":
                self.act(params["actions"])
            case "clickElement":
                steps = [{"type": "pointerMove", "x": 0, "y": 0, "origin": element}]
                steps += [{"type": type, "button": 0} for type in ("pointerDown", "pointerUp")]
                self.act([{"type": "pointer", "id": "mouse", "actions": steps}])
                self.in_tab("input.releaseActions")  # Otherwise two clicks make a double one.
            case "sendKeysToElement":
                self.run(FOCUS, element)
                self.act([{"type": "key", "id": "key", "actions": list(keystrokes(params["text"]))}])
            case "screenshot":
                return self.in_tab("browsingContext.captureScreenshot")["data"]
            case _:
                return self.run(SCRIPTS[command], element, params)

    def execute(self, command, params):
        return {"value": self.translate(command, params or {})}


class Firefox(Browsing, webdriver.Remote):
    def __init__(self):
        self.scratch = tempfile.TemporaryDirectory()
        profile = Path(self.scratch.name)
        self.downloads = profile / "downloads"  # A link, since the preference is fixed at the start.
        self.download_to(profile)
        preferences = PREFERENCES | {"browser.download.dir": str(self.downloads)}
        lines = (
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()
        )
        (profile / "user.js").write_text("".join(lines))
        self.process = subprocess.Popen(
            ["firefox-esr", "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"],
            env=os.environ | {"HOME": str(profile), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"},
        )
        try:
            address = profile / "WebDriverBiDiServer.json"
            port = json.loads(until(lambda: address.exists() and address.read_text()))["ws_port"]
            super().__init__(Translator(port), options=webdriver.FirefoxOptions())
        except BaseException:
            self.quit()
            raise

    def quit(self):
        self.process.terminate()
        self.process.wait(PATIENCE)
        self.scratch.cleanup()

    def emulate(self, width=1280, height=900):
        self.command_executor.in_tab(
            "browsingContext.setViewport", viewport={"width": width, "height": height}
        )

    def download_to(self, folder):
        self.downloads.unlink(missing_ok=True)
        self.downloads.symlink_to(folder)

    def faults(self):
        """Script errors since the last call."""
        connection = self.command_executor.connection
        errors, connection.errors = connection.errors, []
        return errors
