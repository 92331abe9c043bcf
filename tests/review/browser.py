"""One tab of headless Chromium, driven over a pipe by the DevTools protocol."""

import json
import os
import select
import subprocess

# Chromium reads commands from descriptor 3, and answers on 4.
_ON_PIPES = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--hide-scrollbars",
    "--remote-debugging-pipe",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-features=BackForwardCache",  # so that Back loads the page again, as for a file
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
_PATIENCE = 120  # seconds


class Browser:
    def __init__(self, program, profile):
        command = ["sh", "-c", _ON_PIPES, "sh", program, *_FLAGS, f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.unread, self.events, self.session = b"", [], {}
        tab = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Runtime", "Log"):
            self.send(f"{domain}.enable")

    def close(self):
        with self.process:
            self.process.terminate()

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], _PATIENCE)[0], "Chromium is silent"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has stopped"
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def send(self, method, **parameters):
        message = {"id": 1, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (answer := self._receive()):
            self.events.append(answer)
        assert "result" in answer, answer
        return answer["result"]

    def run(self, script):
        """The value of the script's last expression. `all(query)` lists elements."""
        block = f"{{ const all = (query) => [...document.querySelectorAll(query)]; {script} }}"
        found = self.send(
            "Runtime.evaluate", expression=block, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in found, found
        return found["result"].get("value")

    def _load(self, method, **parameters):
        self.events.clear()
        self.send(method, **parameters)
        while not any(each["method"] == "Page.loadEventFired" for each in self.events):
            self.events.append(self._receive())

    def open(self, path, width=1280, height=800, scripts=True, **media):
        self.emulate(width, height, **media)
        self.send("Emulation.setScriptExecutionDisabled", value=not scripts)
        self._load("Page.navigate", url=path.as_uri())

    def emulate(self, width, height, medium="", scheme="light", forced="none"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        features = {"prefers-color-scheme": scheme, "forced-colors": forced}
        listed = [{"name": name, "value": value} for name, value in features.items()]
        self.send("Emulation.setEmulatedMedia", media=medium, features=listed)

    def leave_and_come_back(self):
        history = self.send("Page.getNavigationHistory")
        self._load("Page.navigate", url="about:blank")
        entry = history["entries"][history["currentIndex"]]["id"]
        self._load("Page.navigateToHistoryEntry", entryId=entry)

    @property
    def trouble(self):
        """Exceptions, dialogs and refused requests since the page was opened."""
        kinds = ("Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening")
        return [each for each in self.events if each["method"] in kinds]
