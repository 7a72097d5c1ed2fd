"""The pages in Chromium."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from toy_envs import ComparisonEnv

from neat_gym import NeatAgent

pytestmark = [pytest.mark.extras, pytest.mark.figures]
sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    if path is None:
        pytest.skip("Chromium is not installed.")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    page = browser.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


@contextmanager
def run_server(*arguments):
    """Run a command that serves a page, and yield that page's URL."""
    command = [sys.executable, "-m", "neat_gym", *map(str, arguments), "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


def test_champions_and_replays_work_offline_and_by_keyboard(page, tmp_path):
    agent = NeatAgent("Pendulum-v1", seed=0, workers=1, run_dir=tmp_path).learn(generations=25)
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert {url.partition(":")[0] for url in urls} <= {"file", "data"}

    page.locator("#champion").press("Home")
    expect(page.locator("#champion-text")).to_contain_text("Generation 1:")
    expect(page.locator("#network polyline.gene")).to_have_count(3)
    page.locator("#network circle.gene").last.focus()
    expect(page.locator("#gene-text")).to_contain_text("Torque: identity of a sum, bias")

    page.locator("#timeline").scroll_into_view_if_needed()
    box = page.locator("#timeline .nsewdrag").first.bounding_box()
    page.mouse.click(box["x"] + 0.95 * box["width"], box["y"] + box["height"] / 2, delay=100)
    expect(page.locator("#champion-text")).not_to_contain_text("Generation 1:")
    page.locator("#species").select_option("0")
    expect(page.locator("#species-text")).to_contain_text("Species 0 lived from generation 1")

    page.locator("#scrubber").fill("2")
    last_replay = page.locator("#replays article").last
    expect(last_replay).to_contain_text(f"Generation {agent.champions[-1].generation}")
    expect(last_replay).to_contain_text("Step 6:")
    page.get_by_role("button", name="Play").click()
    expect(last_replay).not_to_contain_text("Step 6:")

    page.set_viewport_size({"width": 380, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 380")


def test_names_stay_text_in_a_notebooks_frame(page):
    markup = "</script><img id=injected src=x>"
    env = type("Env", (ComparisonEnv,), {"action_names": (markup, "b")})
    page.set_content(NeatAgent(env, seed=0, workers=1).learn(generations=1).report()._repr_html_())
    frame = page.frame_locator("iframe")
    expect(frame.locator("#replays th").first).to_have_text(markup)
    expect(frame.locator("#injected")).to_have_count(0)


def test_watch_follows_a_run_and_keeps_the_zoom(page, tmp_path):
    agent = NeatAgent(ComparisonEnv, seed=0, workers=1, run_dir=tmp_path, critic=False)
    agent.learn(generations=5)
    with run_server("watch", tmp_path) as url:
        page.goto(url)
        page.locator("#timeline").scroll_into_view_if_needed()
        box = page.locator("#timeline .nsewdrag").first.bounding_box()
        page.mouse.move(box["x"] + 100, box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + 400, box["y"] + 50, steps=5)
        page.mouse.up()
        get_range = "document.getElementById('timeline').layout.xaxis.range"
        zoomed_range = page.evaluate(get_range)
        agent.learn(generations=5)
        expect(page.locator("#result")).to_contain_text("10 generations")
        assert page.evaluate(get_range) == zoomed_range
        assert zoomed_range[1] < 4


def test_a_match_is_played_by_clicks(page):
    champion = Path(__file__).parents[2] / "agents" / "tictactoe.json"
    with run_server("play", champion, "--browser") as url:
        page.goto(url)
        buttons = page.get_by_role("button")
        for button_count in (9, 7, 5):
            expect(buttons).to_have_count(button_count)
            buttons.first.click()
        expect(page.get_by_role("status")).to_contain_text("You lose")
        page.get_by_role("button", name="Play again").click()
        expect(buttons).to_have_count(9)
