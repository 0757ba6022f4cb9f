"""Real JupyterLab in headless Chromium: run a notebook, move a control, see the result change."""

import os
import re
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

from portbook.workbook import open_run
from portbook.workbook.driver import copy_notebooks
from tests.projects import EDITED_LINE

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


def wait_for_kernel(browser):
    kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
    WebDriverWait(browser, 180).until(
        lambda _: browser.execute_script(f"return {kernel}?.status == 'idle'")
    )


def run_all(browser):
    wait_for_kernel(browser)
    command(browser, "notebook:run-all-cells")


def command(browser, name):
    browser.set_script_timeout(600)
    script = "window.jupyterapp.commands.execute(arguments[0]).finally(arguments[1])"
    browser.execute_async_script(script, name)
    time.sleep(1)


def shown(browser, selector=".jp-OutputArea-output"):
    """In one call, since a progress bar can go away between two."""
    script = "return Array.from(document.querySelectorAll(arguments[0]), own => own.textContent)"
    return " ".join(browser.execute_script(script, selector))


@pytest.fixture
def folder(project, monkeypatch):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver on PATH")
    paths = [str(project.library), *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    copy_notebooks(project.folder)
    project.out = project.folder / "runs/demo"
    return project.folder


def run_from(browser, text, what="notebook:run-all-below"):
    """From the first code cell that shows this text."""
    cell = f"//div[contains(@class, 'jp-CodeCell')][contains(., '{text}')]"
    prompt = browser.find_element("xpath", f"{cell}//*[contains(@class, 'jp-InputPrompt')]")
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", prompt)
    prompt.click()
    command(browser, what)


def set_parameters(browser, lines):
    """Add them to the notebook's cell of parameters, and run that."""
    cell = "window.jupyterapp.shell.currentWidget.content.widgets[1].model.sharedModel"
    browser.execute_script(f"{cell}.setSource({cell}.getSource() + arguments[0])", f"\n{lines}")
    run_from(browser, "The run folder", "notebook:run-cell")


def test_correcting_keys_and_a_note_and_failing_to_switch_models(project, folder):
    project.build_on_gpu()
    with jupyterlab(folder) as (browser, visit):
        wait = WebDriverWait(browser, 120)
        visit("01_load_model.ipynb")
        wait_for_kernel(browser)
        set_parameters(browser, "recipe_file = 'recipe.yaml'\ncalibration = 'helper.py:nothing'")
        run_all(browser)
        wait.until(lambda _: "defines no 'nothing'" in shown(browser))
        assert "parameters override calibration in recipe.yaml" in shown(browser)
        set_parameters(browser, "calibration = None")
        run_all(browser)
        wait.until(lambda _: "Step 1: pass" in shown(browser))
        assert "[hard-coded-device]" in shown(browser)

        project.build_on_gpu(False)
        run_from(browser, "run.finish()")
        wait.until(lambda _: "have changed since they were loaded" in shown(browser))
        run_all(browser)
        wait.until(lambda _: "Step 1: pass" in shown(browser))
        assert "[hard-coded-device]" not in shown(browser)

        set_parameters(browser, "checkpoint = 'missing.pth'")
        run_from(browser, "run = open_run")
        wait.until(lambda _: "missing.pth does not exist" in shown(browser))
        run_from(browser, "run.finish()")
        wait.until(lambda _: "could not be opened" in shown(browser))
        assert "Step 1: pass" not in shown(browser) and project.report()["verdict"] == "fail"


def test_correcting_a_fault_picking_a_layer_and_keeping_its_width(project, folder):
    project.write_line("x = x.cuda()")
    open_run(project.out, 1, project.recipe).finish()
    with jupyterlab(folder) as (browser, visit):
        wait = WebDriverWait(browser, 120)

        def find(selector):
            return wait.until(lambda _: browser.find_element("css selector", selector))

        visit("02_check_device.ipynb")
        run_all(browser)
        wait.until(lambda _: f"[hard-coded-device] model.py:{EDITED_LINE}" in shown(browser))
        assert "Traceback" not in shown(browser)
        project.edit("source", 0)
        run_all(browser)
        wait.until(lambda _: "Step 2: pass" in shown(browser))
        assert "hard-coded-device" not in shown(browser) + str(project.report())
        command(browser, "docmanager:save")

        visit("03_quantize_layers.ipynb")
        run_all(browser)
        picker = Select(find(".widget-dropdown select"))
        least = picker.options[-1].text
        assert f"{least} has rank" not in shown(browser)
        picker.select_by_visible_text(least)
        wait.until(lambda _: f"{least} has rank {len(picker.options)}" in shown(browser))
        Select(find(".widget-select-multiple select, .widget-select select")).select_by_index(1)
        wait.until(lambda _: "Now, with 1 at 16 bits: evaluation SQNR" in shown(browser))
        browser.find_element("xpath", "//button[contains(., 'Keep these widths')]").click()
        wait.until(lambda _: "Kept layer_bits" in shown(browser))
        assert "3-ladder.png" in project.report()["steps"]["3"]["figures"]
        run_all(browser)
        wait.until(lambda _: "its quantization is reused" in shown(browser))
        Select(find(".widget-dropdown select")).select_by_visible_text(least)
        wait.until(lambda _: re.search(f"{least} has rank . of 2, at 16 bits", shown(browser)))
        command(browser, "docmanager:save")

        visit("05_save_offline.ipynb")
        wait_for_kernel(browser)
        browser.execute_script("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        wait.until(lambda _: "Step 5 of 5: saving" in shown(browser))
        wait.until(lambda _: "Net (model.py:build" in shown(browser))
        assert " of 5: " not in shown(browser)  # So a saved notebook holds no bar.
        manifest = project.manifest()
        command(browser, "docmanager:save")

        visit("01_load_model.ipynb")
        wait_for_kernel(browser)
        set_parameters(browser, "recipe_file = 'recipe.yaml'")
        run_all(browser)
        wait.until(
            lambda _: "Step 1: pass" in shown(browser) and "layer_bits = {" in shown(browser)
        )
    assert list(project.report()["steps"]) == [*"12345"] and project.codes() == []
    assert manifest["layer_bits"] == {"first": 8, "last": 8} | {least: 16}
    assert (manifest["verdict"], manifest["steps"]) == ("pass", [1, 2, 3, 4, 5])
