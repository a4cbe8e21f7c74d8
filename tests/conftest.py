import os
import shutil

import hypothesis
import pytest
from playwright.sync_api import sync_playwright

from scratch import Scratch

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")

# Workers take whole files. Handing out the long ones first lets both finish together.
LONGEST = ["test_end_to_end", "test_suite", "test_sides", "test_compare", "test_reach"]
LONGEST += ["test_ordinary_tests", "test_pytest_suites", "test_commands", "test_workflows"]
LONGEST += ["test_report_page", "test_site", "test_accepting", "test_storing", "test_work"]
LONGEST += ["test_whole_tests", "test_account", "test_records_only_save_time", "test_every_kind"]
LONGEST += ["test_real_size", "test_scripts"]


def pytest_collection_modifyitems(items):
    place = {name: index for index, name in enumerate(LONGEST)}
    items.sort(key=lambda item: place.get(item.path.stem, len(place)))


@pytest.fixture(autouse=True, scope="session")
def _plain_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("TORCHPACE_", "GITHUB_"))]:
            patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setenv("TORCHPACE_MACHINE", "box")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        # asv_runner imports pympler, and so NumPy, for `mem_` cases. That is most of a small
        # suite's start, and the tests start a thousand.
        lean = tmp_path_factory.mktemp("without-pympler")
        (lean / "pympler.py").write_text("raise ImportError")
        patch.setenv("ASV_PYTHONPATH", str(lean))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "Test")
            patch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
        yield


@pytest.fixture
def project(tmp_path):
    return Scratch.create(tmp_path / "my café project")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("google-chrome")
        )


@pytest.fixture
def page(browser):
    """Fails the test on any request beyond this machine, script error, dialog or missing file."""
    problems = []

    def route(request):
        if request.request.url.startswith(("http://127.0.0.1", "file:")):
            request.continue_()
        else:
            problems.append(request.request.url)
            request.abort()

    page = browser.new_page()
    page.route("**/*", route)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("response", lambda response: response.status >= 400 and problems.append(response.url))
    yield page
    page.close()
    assert problems == []
