"""Drives the dashboard: what tests do in any browser, and Chromium."""

import os
import shutil

from harness import until
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

FLAGS = """--headless=new --disable-background-networking --disable-component-update --disable-sync
    --no-first-run --disable-quic --disable-gpu --disable-dev-shm-usage --no-proxy-server --hide-scrollbars"""

READY = "not(@disabled or @aria-busy)"
NEXT_CHANGE = """return new Promise((resolve) => {
    const observer = new MutationObserver(end);
    function end() { observer.disconnect(); resolve(); }
    observer.observe(document, {subtree: true, childList: true, characterData: true, attributes: true});
    setTimeout(end, 150);
})"""


class Browsing:
    """Mixed into a WebDriver, which adds `emulate`, `download_to` and `faults`."""

    def visit(self, daemon, place=""):
        self.get(f"{getattr(daemon, 'public_url', daemon.url)}/#/{place}")

    def until(self, condition):
        """Asks again when the page has changed, since each question takes three processes some work."""
        return until(lambda: condition() or self.execute_script(NEXT_CHANGE))

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(element => element.innerText)"
        return self.execute_script(script, selector)

    def shows(self, text, within="body"):
        self.until(lambda: any(text in found for found in self.texts(within)))

    def find(self, selector):
        return self.until(lambda: self.find_elements(By.CSS_SELECTOR, selector))[0]

    def press(self, label, within=""):
        """`within` is an XPath."""

        def click():
            try:
                for button in self.find_elements(By.XPATH, f"{within}//button[.='{label}'][{READY}]"):
                    button.click()
                    return True
            except StaleElementReferenceException:
                pass
            return False

        self.until(click)

    def type(self, *keys):
        """Into whatever has the focus."""
        ActionChains(self, duration=0).send_keys(*keys).perform()

    def write(self, box, text):
        """In place of what the box of that name holds."""
        self.find(f"[name={box}]").send_keys(Keys.CONTROL, "a", Keys.NULL, text or Keys.BACKSPACE)

    def in_view(self, selector):
        script = "const { top } = arguments[0].getBoundingClientRect(); return top >= 0 && top < innerHeight"
        return self.execute_script(script, self.find(selector))

    def point_at(self, selector):
        ActionChains(self, duration=0).move_to_element(self.find(selector)).perform()


class Browser(Browsing, webdriver.Chrome):
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in FLAGS.split() + (["--no-sandbox"] if os.geteuid() == 0 else []):
            options.add_argument(flag)
        options.accept_insecure_certs = True
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        super().__init__(service=Service(shutil.which("chromedriver")), options=options)

    def emulate(self, width=1280, height=900, scheme="light"):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 700}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def download_to(self, folder):
        self.execute_cdp_cmd(
            "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)}
        )

    def faults(self):
        """Script errors and breaches of the content security policy since the last call."""
        return [entry for entry in self.get_log("browser") if entry["source"] != "network"]
