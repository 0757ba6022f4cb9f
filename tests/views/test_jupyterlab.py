"""Real JupyterLab in headless Chromium: run a notebook, move a control, see the result change."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import Select, WebDriverWait

from portbook.workbook.driver import copy_notebooks

pytestmark = pytest.mark.full
QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-sync"
)


@contextmanager
def jupyterlab(folder):
    """A browser, and a function that opens a notebook of `folder` in it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    settings = folder / ".jupyter/lab/user-settings/@jupyterlab/notebook-extension"
    settings.mkdir(parents=True, exist_ok=True)
    # Draw every cell.
    (settings / "tracker.jupyterlab-settings").write_text('{"windowingMode": "none"}')
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        f"--port={port}",
        "--ip=127.0.0.1",
    ]
    command += [
        f"--IdentityProvider.token={token}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
    ]
    command += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    env = os.environ | {
        "JUPYTER_CONFIG_DIR": str(folder / ".jupyter"),
        "JUPYTER_DATA_DIR": str(folder / ".data"),
    }
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in [*QUIET.split(), "--disable-component-update", "--window-size=1200,1000"] + [
        "--no-sandbox"
    ] * (os.geteuid() == 0):
        options.add_argument(flag)
    with subprocess.Popen(command, cwd=folder, env=env) as server:
        try:
            with webdriver.Chrome(
                options, webdriver.ChromeService(shutil.which("chromedriver"))
            ) as browser:
                WebDriverWait(browser, 120, ignored_exceptions=[OSError]).until(
                    lambda _: socket.create_connection(("127.0.0.1", port)).close() is None
                )
                yield (
                    browser,
                    lambda name: browser.get(
                        f"http://127.0.0.1:{port}/doc/tree/{name}?token={token}"
                    ),
                )
        finally:
            server.terminate()


def run_all(browser):
    ready = (
        "return window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status =="
        " 'idle'"
    )
    WebDriverWait(browser, 180).until(lambda _: browser.execute_script(ready))
    browser.set_script_timeout(600)
    browser.execute_async_script(
        "window.jupyterapp.commands.execute('notebook:run-all-cells').then(arguments[0])"
    )
    time.sleep(1)


def test_picking_a_layer_and_widening_it(tmp_path):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver on PATH")
    copy_notebooks(tmp_path)
    with jupyterlab(tmp_path) as (browser, visit):
        visit("03_quantize_layers.ipynb")
        run_all(browser)
        wait = WebDriverWait(browser, 120)

        def texts():
            return " ".join(
                e.get_attribute("textContent")
                for e in browser.find_elements("css selector", ".widget-html-content")
            )

        picker = Select(
            wait.until(lambda _: browser.find_element("css selector", ".widget-dropdown select"))
        )
        last = picker.options[-1].text
        assert f"{last} has rank" not in texts() and (tmp_path / "runs/demo/report.json").exists()
        picker.select_by_visible_text(last)
        wait.until(lambda _: f"{last} has rank {len(picker.options)}" in texts())
        Select(
            browser.find_element(
                "css selector", ".widget-select-multiple select, .widget-select select"
            )
        ).select_by_index(0)
        wait.until(lambda _: "Now, with 1 at 16 bits: output SQNR" in texts() and ": 16" in texts())
