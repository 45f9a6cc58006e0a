"""The operator's and the member's commands, as they are typed."""

import json

import pytest

import fedbus
from fedbus_schemas import events
from local_stack import wait_until
from support import command, table


@pytest.fixture
def files(tmp_path):
    for name in ("a", "b", "c", "public", "reference"):
        table(name).to_csv(tmp_path / f"{name}.csv", index=False)
    return tmp_path


def start(outside, files, *arguments):
    plan = files / "plan.toml"
    if not plan.exists():
        rows = ["--public", files / "public.csv", "--reference", files / "reference.csv"]
        assert outside.fedbus("job", "init", *rows, "--out", plan).code == 0
    started = outside.fedbus("job", "start", plan, "--by", "olive", *arguments)
    assert started.code == 0, started.err
    return started.out.strip()


@pytest.mark.slow
def test_one_command_from_each_side_through_a_killed_server_and_a_killed_member(tls_server, files):
    server, run = tls_server.processes, tls_server.fedbus
    invitations = {name: run("admit", name, "--max-n-samples", 1000).out.strip() for name in "ab"}
    job = start(tls_server, files, "--set", "rounds=40", "--set", "privacy.epsilon=8")

    def join(name):
        path = files / f"{name}.csv"
        return tls_server.join(name, invitations[name], path, "--max-job-epsilon=8")

    join("a")
    waiting = "members: it needs 2 members online, and has 1 online"
    wait_until(lambda: waiting in run("job", "status").out, "the job to wait for members")
    join("b")
    wait_until(lambda: "round 3 of" in server.log("b"), "the job to be under way")
    server.kill("b")
    server.kill("server")
    server.start()
    join("b")
    assert [server.processes[name].wait(90) for name in "ab"] == [0, 0]

    assert "No row has spent over ε = 8.00" in server.log("b")
    assert "by cross-validation" in server.log("b")
    scores = fedbus.load(files / "b" / "members" / "b").predict(table("test"))
    assert scores[table("test").label == 1].mean() > 2 * scores.mean()
    report = (files / "b" / "report.html").read_text()
    assert "is proved to hold 41 of your updates" in report
    assert "Your contribution" in report
    assert command("report", files / "b").code == 0
    assert (files / "b" / "report.html").read_text() == report
    closings = tls_server.logged(events.RoundClosed, job=job)
    assert [len(closed.participants) for closed in closings] == [2] * 41
    assert tls_server.replay(job).exact == 41
    (admitted,) = tls_server.logged(events.JobAdmitted)
    assert (admitted.by, bool(admitted.reference_rows)) == ("olive", True)
    assert [e.with_updates for e in tls_server.logged(events.LogExported, job=job)] == [True]


def test_a_file_that_does_not_fit_the_plan_is_refused_before_anything_is_sent(embedded, files):
    (name, invitation), *_ = [embedded.invite(prefix) for prefix in "abc"]
    job = start(embedded, files)
    table("a").drop(columns="spread").to_csv(files / "a.csv", index=False)
    done = command(
        "join",
        f"--invite={invitation}",
        f"--job={job}",
        "--data-path",
        files / "a.csv",
        "--out",
        files / "m",
    )
    assert (done.code, "has no column 'spread'" in done.err) == (2, True)
    states = {
        row["name"]: row["state"] for row in json.loads(embedded.fedbus("members", "--json").out)
    }
    assert states[name] == "invited"


@pytest.mark.slow
def test_a_member_keeps_to_its_own_limits_and_label(either, files):
    others = [either.member(prefix) for prefix in "abc"]
    name, invitation = either.invite("d")
    table("d").rename(columns={"label": "fraud"}).to_csv(files / "d.csv", index=False)
    options = ["--invite", invitation, "--data-path", files / "d.csv", "--out", files / name]
    job = start(either, files, "--set", "rounds=4")
    refused = command("join", *options, "--label", "fraud", "--max-epsilon", 1, "--job", job)
    assert (refused.code, "its own limit is 1" in refused.err) == (2, True)

    joined = either.join(
        name, invitation, files / "d.csv", "--label=fraud", "--rounds=1", "--rotate-key"
    )
    wait_until(lambda: "listening" in either.processes.log(name), "the member")
    either.finish(others, job)
    assert joined.wait(60) == 0
    assert json.loads((files / name / "models" / job / "result.json").read_text())["rounds"] == 1
    assert len(either.logged(events.KeyRotated)) >= 1
    assert f"{job}: device: CPU" in either.processes.log(name)
    doctor = command("doctor", *options[:2], "--out", files / name)
    assert (doctor.code, "ok     device: " in doctor.out) == (0, True)

    stranger = command("join", *options[:4], "--out", files / "elsewhere", "--approve-all")
    assert (stranger.code, "invitation has been used" in stranger.err) == (1, True)


def test_status_names_who_a_round_waits_for_and_a_budget_can_be_raised(either):
    *quick, slow = members = [either.member(prefix) for prefix in "abc"]
    job = either.start(rounds=1)
    either.answer(members, job, 0)
    either.answer(quick, job, 1)
    waits = f"waits for: {slow.name} to answer round 1"
    wait_until(lambda: waits in either.fedbus("job", "status", job).out, waits)

    raised = either.fedbus("budget", slow.name, "--raise-to", 12, "--by", "olive", "--json")
    spent = {"spent": pytest.approx(3), "job_epsilon": pytest.approx(3), "max_epsilon": 12}
    left = {"jobs_left": 9, "jobs_left_for_new_rows": 9}
    assert json.loads(raised.out) == {slow.name: spent | left}
    assert either.logged(events.BudgetRaised, member=slow.pseudonym)[0].by == "olive"
    either.finish(members, job)


@pytest.mark.slow
def test_an_auditor_verifies_the_topic_and_is_on_no_roster(either, tmp_path):
    invitation = either.fedbus("admit", either.name("auditor"), "--auditor").out.strip()
    options = ["audit", "tail", "--invite", invitation, "--out", tmp_path / "own", "--no-follow"]
    assert command(*options).code == 0
    members = [either.member(prefix) for prefix in "abc"]
    either.finish(members, job := either.start(rounds=1))

    followed = command(*options)
    assert f"job.finished {job}" in followed.out
    assert "The log verifies" in followed.err
    assert len(either.logged(events.RoundOpened, job=job)[0].roster) == 3


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["admit", "x"], "--max-n-samples"),
        (["admit", "a/b", "--auditor"], "name"),
        (["revoke", "nobody"], "no member has that name"),
        (["budget", "nobody"], "no member is named 'nobody'"),
        (["job", "status", "nothing"], "no job is named 'nothing'"),
        (["job", "stop", "Not A Name"], "job"),
        (["job", "start", "absent.toml"], "absent.toml"),
        (["join", "--invite", "cut", "--data-path", "x"], "invitation is damaged"),
    ],
)
def test_bad_input_exits_2_and_names_it(embedded, arguments, named):
    done = embedded.fedbus(*arguments)
    assert (done.code, named in done.err) == (2, True), done.err


def test_doctor_and_join_say_when_the_gateway_cannot_be_reached(embedded, files, monkeypatch):
    options = [
        "--invite",
        embedded.invite("a")[1],
        "--server-url",
        "http://127.0.0.1:9",
        "--out",
        files / "m",
    ]
    assert "FAILED reach: cannot reach the gateway" in command("doctor", *options).out
    joined = command("join", *options, "--data-path", files / "a.csv")
    assert (joined.code, "cannot reach the gateway" in joined.err) == (1, True)
    monkeypatch.setenv("FEDERATED_HOME", str(files))
    assert "holds no federation" in command("members").err
