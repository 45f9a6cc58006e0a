"""The console and the reports, in a real Chromium."""

import os
import shutil
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

import fedbus
from fedbus_schemas import events
from support import command, table

SCRIPT = "<img src=x onerror=alert(1)>"
SHOTS = os.environ.get("FEDBUS_SCREENSHOTS")  # A folder, to look at the pages.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
expect.set_options(timeout=20_000)


@contextmanager
def browsing(**options):
    """Any error, dialog that was not asked for, or request to elsewhere fails the test."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    faults = []
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=QUIET).new_page(**options)
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda d: (d.type == "confirm" or faults.append(d.message), d.accept()))
        page.on(
            "request",
            lambda r: (
                r.url.startswith(("http://127.0.0.1", "file:", "data:")) or faults.append(r.url)
            ),
        )
        yield page
    assert not faults


def look(page, name):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not page.locator("img, script:not([src])").count()
    if SHOTS:
        page.screenshot(path=f"{SHOTS}/{name}.png", full_page=True)


def press(page, name, role="button"):
    """By keyboard alone."""
    target = page.get_by_role(role, name=name, exact=True) if role else page.get_by_text(name)
    expect(target).to_be_visible()
    for _ in range(200):
        if target.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard never reaches {name}")


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 375)])
def test_an_operator_follows_a_job_and_revokes_its_attacker(own_server, tmp_path, scheme, width):
    def rows(name):
        return table(name, 600).rename(columns={"spread": "<script>alert(1)</script>"})

    flipped = rows("x").assign(label=lambda own: 1 - own["label"])
    attacker = own_server.member(SCRIPT, data=flipped)
    honest = [
        own_server.member(name, data=rows(name)) for name in ("alpha", "beta", "gamma", "=1+1")
    ]
    for name in ("public", "reference"):
        rows(name).to_csv(tmp_path / f"{name}.csv", index=False)

    with browsing(color_scheme=scheme, viewport={"width": width, "height": 800}) as page:
        page.goto(own_server.fedbus("console").out.strip())
        expect(page.get_by_text("There is no job yet.")).to_be_visible()
        press(page, "Start a job", None)
        page.get_by_label("Job name").fill("march")
        page.get_by_label("Public rows").set_input_files(tmp_path / "public.csv")
        page.get_by_label("Reference rows").set_input_files(tmp_path / "reference.csv")
        page.get_by_label("Plan").fill(
            "rounds = 8\nfairness.every = 2\nprivacy.epsilon = 6\ndeadline = 12"
        )
        press(page, "Start")
        press(page, "march", "link")
        own_server.answer([attacker, *honest], "march", 4)
        expect(page.get_by_text("1 suspect")).to_be_visible()
        expect(page.locator("#plots svg")).to_have_count(3)
        look(page, f"job-{scheme}")

        press(page, f"Revoke {attacker.name}")
        expect(page.get_by_role("status")).to_contain_text(f"{attacker.name} is revoked.")
        press(page, "Close")
        own_server.finish(honest, "march")
        last = own_server.logged(events.RoundClosed, kind="train")[-1]
        assert (last.succeeded, attacker.pseudonym in last.outcomes) == (True, False)
        expect(page.get_by_text("No sign")).to_be_visible()
        press(page, f"{last.round}", "link")
        expect(page.get_by_role("cell", name="included")).to_have_count(4)
        page.goto(page.url.replace(f"rounds/{last.round}", "rounds/4"))
        expect(page.get_by_role("row", name=attacker.name)).to_contain_text("dropped")
        look(page, f"round-{scheme}")

        press(page, "Log", "link")
        expect(page.get_by_text("The log verifies")).to_be_visible()
        look(page, f"log-{scheme}")
        press(page, "Overview", "link")
        press(page, "Admit a member", None)
        page.get_by_label("Member name").fill("delta")
        press(page, "Admit")
        invitation = page.get_by_label("Invitation").input_value()
        assert command("key", "--invite", invitation, "--out", tmp_path / "delta").code == 0
        expect(page.get_by_role("row", name="delta")).to_contain_text("enrolled")
        look(page, f"overview-{scheme}")


def signed_in(link):
    client = httpx.Client(base_url=link.partition("/console")[0], follow_redirects=True)
    assert client.get(link).status_code == 200
    assert httpx.get(link).status_code == 401  # It works once.
    return client


def test_nothing_is_served_or_done_without_the_right_credentials(embedded, tmp_path):
    name, invitation = embedded.invite("secretive")
    command("key", "--invite", invitation, "--out", tmp_path)
    operator = signed_in(embedded.fedbus("console").out.strip())
    member = signed_in(command("console", "--out", tmp_path).out.strip())
    home, revoke = str(operator.base_url), "/console/actions/revoke"
    for path in ("/console", "/console/log", "/console/assets/console.js", "/log/head", "/drills"):
        assert httpx.get(home + path).status_code == 401
    forged = {cookie: value[:-8] + "A" * 8 for cookie, value in operator.cookies.items()}
    assert httpx.get(f"{home}/console", cookies=forged).status_code == 401
    for path in ("/console", "/console/log"):
        assert (name in operator.get(path).text, name in member.get(path).text) == (True, False)

    def act(client, origin, path=revoke, **body):
        return client.post(
            path, json={"name": name} | body, headers={"Origin": origin} if origin else {}
        )

    for origin in (None, "null", "http://127.0.0.1:1", "https://example.org"):
        assert act(operator, origin).status_code == 403
    assert act(member, home).status_code == 403
    for path, more in {"admit": {"max_n_samples": 5}, "start": {}}.items():
        assert (
            act(
                operator, home, f"/console/actions/{path}", name="<script>alert(1)</script>", **more
            ).status_code
            == 400
        )
    assert (
        "needs public rows"
        in act(operator, home, "/console/actions/start", name="", plan='public = "plan.toml"').text
    )
    assert act(operator, home).status_code == 200
    assert member.get("/console").status_code == 403


@pytest.mark.slow
def test_reports_open_offline_and_keep_names_as_text(tmp_path):
    def rows(name):
        return table(name).assign(**{"<script>alert(1)</script>": range(300)})

    members = {name: rows(name) for name in (SCRIPT, "=1+1", "$a$", "d")}
    tables = {"public": table("public"), "reference": table("reference"), "test": table("test")}
    fedbus.simulate(members, attack="label-flip:1", seed=0, out=tmp_path, **tables)
    with browsing(viewport={"width": 800, "height": 800}) as page:
        page.goto(f"file://{tmp_path}/report.html")
        assert page.locator("h2").all_inner_texts()[:4] == [
            "Did joining help?",
            "What did it cost in privacy?",
            "Who was excluded, and why?",
            "Does the log verify?",
        ]
        assert all(
            name in page.inner_text("body") for name in (*members, "<script>alert(1)</script>")
        )
        look(page, "report")
        assert page.pdf(path=SHOTS and f"{SHOTS}/report.pdf").count(b"/Type /Page\n") <= 3

    log = tmp_path / "audit.jsonl"
    assert command("report", tmp_path).code == 0
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    assert command("report", tmp_path).code == 1
    assert "No: the log ends at" in (tmp_path / "report.html").read_text()
