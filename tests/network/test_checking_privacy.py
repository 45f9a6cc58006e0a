"""Pinning, secure sums, a member's attack on itself, and drills, as they are typed."""

import json
import time

import pytest

from fedbus_schemas import events
from local_stack import wait_until
from support import command, table


@pytest.mark.slow
def test_pinned_members_sum_securely_and_one_attacks_the_result(either, tmp_path):
    invited = dict(either.invite(prefix) for prefix in "abc")
    keys = [
        command("key", "--invite", i, "--out", tmp_path / n).out.strip() for n, i in invited.items()
    ]
    (tmp_path / "peers").write_text(
        "# Read over the telephone.\n" + "".join(f"{k} theirs\n" for k in keys)
    )
    job = either.start(secure_aggregation=True, rounds=2)
    for name, invitation in invited.items():
        table(name)[:220].to_csv(tmp_path / f"{name}.csv", index=False)
        either.join(name, invitation, tmp_path / f"{name}.csv", "--peers", tmp_path / "peers")
    if "robust-aggregation" in either.processes.processes:
        either.awaited(events.RoundClosed, job=job, kind="masked")
        either.processes.kill("robust-aggregation")
        either.processes.start("robust-aggregation")
    assert [either.processes.processes[member].wait(120) for member in invited] == [0, 0, 0]
    assert "all of its own noise" not in either.processes.log(name)
    assert command("key", "--out", tmp_path / name).out.strip() == keys[-1]
    either.awaited(events.JobFinished, job=job)
    assert either.replay(job).exact == 11

    def attacked(withheld):
        withheld.to_csv(tmp_path / "withheld.csv", index=False)
        files = [tmp_path / f"{name}.csv", "--withheld", tmp_path / "withheld.csv"]
        done = command(
            "attack",
            "membership",
            *files,
            "--member",
            tmp_path / name,
            "--shadows",
            8,
            "--out",
            tmp_path,
        )
        assert done.code == 0, done.err
        return done.out

    assert "too few rows" in attacked(table(name)[220:])
    assert "may be unlike the others" in attacked(table(name)[220:].query("label == 1"))


def test_a_file_of_peers_with_a_slip_names_its_line(tmp_path, embedded):
    (tmp_path / "peers").write_text("\nalpha: AAAA\n")
    _, invitation = embedded.invite("a")
    done = command(
        "join", "--invite", invitation, "--data-path", "x", "--peers", tmp_path / "peers"
    )
    assert (done.code, "peers, line 2" in done.err) == (2, True)


@pytest.mark.slow
def test_a_drill_runs_beside_a_job_and_members_read_its_logged_result(embedded, tmp_path):
    table("operator", 2000).to_csv(rows := tmp_path / "rows.csv", index=False)
    (plan := tmp_path / "plan.toml").write_text("rounds = 3\n")
    ask = ("attack", "drill", plan, "--table", rows, "--split", 4, "--shadows", 4)
    assert "no column 'outcome'" in embedded.fedbus(*ask, "--set", "label=outcome").err
    assert not embedded.logged(events.DrillAccepted)

    assert (
        embedded.fedbus(*ask, "--attack", "sign-flip", "--set", "rule=mean", "--no-wait").code == 0
    )
    members, started = [embedded.member(prefix) for prefix in "abc"], time.monotonic()
    embedded.finish(members, embedded.start(rounds=1))
    print(f"a job beside the drill took {time.monotonic() - started:.1f} s")
    (report,) = wait_until(lambda: embedded.logged(events.DrillReported), "the drill", 300)
    assert report.findings.damage["sign-flip"] > 0.01
    assert report.findings.membership["LiRA online"].auc.estimate < 0.6
    assert report.findings.canary.lower_bound > 0

    name, invitation = embedded.invite("d")
    command("key", "--invite", invitation, "--out", tmp_path / name)
    assert "sign-flip" in command("attack", "drills", "--out", tmp_path / name).out
    failed = embedded.fedbus(*ask, "--set", "quorum=9", "--json")
    assert (failed.code, json.loads(failed.out)[0]["report"]["findings"]) == (1, None)
