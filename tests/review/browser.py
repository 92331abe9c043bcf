"""One tab of headless Chromium, by the DevTools protocol; or of Firefox or WebKit, by WebDriver."""

import json
import os
import select
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from selenium import webdriver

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


class Chromium:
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


class Driven:
    """The page stands in a frame, which can be narrower than any window."""

    def __init__(self, driver):
        self.driver = driver

    def open(self, path, width=1280, height=800, scripts=True):
        frame = (
            f'<iframe src="{path.name}" width={width} height={height} style="border:0"></iframe>'
        )
        text = path.read_text("utf-8") if scripts else path.read_text("utf-8").split("<script")[0]
        catching = "<script>trouble = []; onerror = (message) => trouble.push(message)</script>"
        text = text.replace("script-src ", "script-src 'unsafe-eval' ", 1)  # for `run`
        path.write_text(text.replace("<title>", f"{catching}<title>", 1), "utf-8")
        path.with_name("frame.html").write_text(frame)
        self.driver.get(path.with_name("frame.html").as_uri())
        self.driver.switch_to.frame(0)
        self.run("all('script')[0].remove()")

    def run(self, script):
        block = f"{{ const all = (query) => [...document.querySelectorAll(query)]; {script} }}"
        return self.driver.execute_script("return eval(arguments[0])", block)

    @property
    def trouble(self):
        return self.run("window.trouble")


def _programs(engine, *names):
    if not all(found := [shutil.which(name) for name in names]):
        pytest.skip(f"needs {engine}: {' and '.join(names)}")
    return found


@contextmanager
def started(engine, folder):
    with ExitStack() as stack:
        if engine == "chromium":
            tab = Chromium(*_programs(engine, "chromium"), folder)
            stack.callback(tab.close)
            yield tab
        elif engine == "firefox":
            options = webdriver.FirefoxOptions()
            name = "firefox-esr" if shutil.which("firefox-esr") else "firefox"
            options.binary_location, driver = _programs(engine, name, "geckodriver")
            options.add_argument("-headless")
            options.set_preference("network.dns.disabled", True)
            service = webdriver.FirefoxService(driver)
            yield Driven(stack.enter_context(webdriver.Firefox(options, service)))
        else:
            driver, screen = _programs(engine, "WebKitWebDriver", "Xvfb")
            command = [screen, "-displayfd", "1", "-nolisten", "tcp"]
            screen = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(screen.terminate)
            environment = os.environ | {"DISPLAY": f":{int(screen.stdout.readline())}"}
            service = webdriver.WebKitGTKService(driver, env=environment)
            yield Driven(stack.enter_context(webdriver.WebKitGTK(service=service)))
