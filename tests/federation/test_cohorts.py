"""A budget for each row, across jobs."""

import shutil
from collections import Counter

import pytest
from dp_accounting import GaussianDpEvent, pld

import fedbus
from fedbus.completing import given_for
from fedbus.data.columns import infer_columns
from fedbus.data.rows import labelled_rows
from fedbus.data.table import Table
from fedbus.methods.teacher import Teacher
from fedbus.models.metrics import average_precision
from fedbus.privacy.noise import NoiseSource
from fedbus.runtime.embedded.chaos import Chaos
from fedbus.trades.exchanges import exchange, read_public
from fedbus_schemas import events
from fedbus_schemas.plan import Plan
from support import table, willing

ONE_FITS = {"privacy.epsilon": 8, "rounds": 1}  # A row can afford one of these, and not two.


def customers(name, rows):
    return table(name, 900).assign(customer=[f"{name}-{n}" for n in range(900)])[:rows]


def tracking(found, rows=300, **options):
    world = found(0, **options)
    for name in "abc":
        world.join(name, data=customers(name, rows), id="customer")
    return world


def seats(world, job, name="a"):
    return [o.roster[world[name]] for o in world.logged(events.RoundOpened, job=job)]


def test_spent_rows_sit_out_and_new_rows_start_fresh(found):
    world = tracking(found)
    world.train("one", **ONE_FITS)
    # Neither the ids' spelling nor the rows' order makes a row new.
    respelled = customers("a", 500)[::-1].assign(customer=lambda t: " " + t.customer.str.upper())
    with world.restarted(a=respelled) as world:
        assert world.train("two", **ONE_FITS)[-1].succeeded
        assert [len(world.trainers[name].taking_part("two")) for name in "ab"] == [200, 0]
        assert seats(world, "two")[0].cohorts == ("two",)
        assert seats(world, "two")[-1].spent == pytest.approx(8)

        world.train("three", rounds=1)  # Cheaper, so the old rows can afford it.
        assert len(world.trainers["a"].taking_part("three")) == 500
        assert 8 < world.trainers["a"].epsilon() == pytest.approx(seats(world, "three")[-1].spent)
        assert not world.audit().unchecked


@pytest.mark.parametrize(("prefix", "is_warned"), [("a-", False), ("account-", True)])
def test_a_member_is_warned_when_none_of_its_ids_is_known(found, caplog, prefix, is_warned):
    world = tracking(found)
    world.train(rounds=1)
    rows = customers("a", 500).assign(customer=[f"{prefix}{n}" for n in range(500)])
    with world.restarted(a=rows):
        assert ("No id in column 'customer'" in caplog.text) == is_warned


def test_the_log_is_the_same_whether_or_not_rows_are_new(found):
    world = tracking(found)
    world.train("one", **ONE_FITS)
    with world.restarted(a=customers("a", 600)) as world:
        world.train("two", **ONE_FITS)
        for grown, same in zip(seats(world, "two"), seats(world, "two", "b"), strict=True):
            assert (grown.cohorts, grown.charged, grown.spent) == (
                same.cohorts,
                same.charged,
                same.spent,
            )
        assert world.findings("b", 1, "two") == []


def test_a_row_starts_to_spend_when_it_gets_its_label(found):
    world = found(3)
    rows = customers("d", 300)
    world.join("d", data=rows.assign(label=rows.label.mask(rows.index >= 100)), id="customer")
    world.train("one", **ONE_FITS)
    with world.restarted(d=rows) as world:
        for name in "efg":
            world.join(name)
        world.train("two", **ONE_FITS)
        assert len(world.trainers["d"].taking_part("two")) == 200


@pytest.mark.parametrize("seed", range(2))
def test_jobs_at_once_cannot_both_spend_the_same_rows(found, seed):
    world = tracking(found, chaos=Chaos(seed))
    for job in ("one", "two"):
        world.start(job, **ONE_FITS)
    world.bus.run()
    assert sorted(len(world.trainers["a"].taking_part(job)) for job in ("one", "two")) == [0, 300]
    assert all(closed.succeeded for closed in world.logged(events.RoundClosed))
    assert world.trainers["a"].epsilon() == pytest.approx(8)


def test_the_members_own_limit_rests_rows_before_the_federations_does(found):
    world = found(3)
    world.join("wary", data=customers("w", 300), policy=willing(4), id="customer")
    world.train("one", rounds=1)
    world.train("two", rounds=1)
    assert len(world.trainers["wary"].taking_part("two")) == 0
    assert seats(world, "two", "wary")[-1].spent == pytest.approx(3)


def test_what_was_spent_without_ids_counts_for_every_later_row(found):
    world = found(0)
    for name in "abc":
        world.join(name, data=customers(name, 300))
    world.train("one", **ONE_FITS)
    world.bus.close()
    old, world = world, found(0, home=world.folder)
    for name, trainer in old.trainers.items():
        world.join(name, data=customers(name, 600), invitation=trainer.invitation, id="customer")
    assert world.train("two", **ONE_FITS) == []
    assert "its own limit is 10" in world.logged(events.JobDeclined)[0].reason


def test_losing_the_ledger_does_not_make_rows_new_to_the_accountant(found):
    world = tracking(found)
    world.train("one", **ONE_FITS)
    world.bus.close()
    shutil.rmtree(world.folder / "members")
    world = tracking(found, home=world.folder)
    world.train("two", **ONE_FITS)
    assert all(o.cause == "budget" for o in world.logged(events.RoundWithheld)[0].omitted.values())
    assert (
        max(seat.spent for o in world.logged(events.RoundOpened) for seat in o.roster.values())
        <= 10
    )


def test_ids_are_unique_stay_in_one_column_and_are_stored_only_as_hashes(found):
    world, rows = tracking(found), customers("a", 300)
    with pytest.raises(fedbus.InputError, match=r"row 7.* 'A-3', as does row 3; one customer"):
        world.join(
            "d", data=rows.assign(customer=rows.customer.replace("a-7", "A-3")), id="customer"
        )
    world.train(rounds=1)
    stored = b"".join(p.read_bytes() for p in (world.folder / "members").rglob("trainer.sqlite*"))
    assert b"customer" in stored and b"a-299" not in stored
    with pytest.raises(fedbus.InputError, match="follows column 'customer'"):
        invitation = world.trainers["a"].invitation
        world.join("a", data=rows.assign(n=range(300)), invitation=invitation, id="n")


@pytest.mark.slow
def test_a_year_of_monthly_jobs_keeps_every_row_within_the_cap(found, monkeypatch):
    year = {f"e{n}": exchange(n, months=12, accounts=150).table() for n in (1, 2, 3)}
    public = read_public("synthetic")
    plan = Plan(columns=infer_columns(public, ["label"])[0], feature_version=1)
    first = {name: Table(name, rows).numbers("volume") for name, rows in year.items()}
    assert all(len(set(volumes)) == len(volumes) for volumes in first.values())

    # The count is independent of both ledgers: the rows that reach the mechanism, known by their
    # volumes, and the noise that it really adds.
    jobs, noise, volume = Counter(), [], [c.name for c in plan.columns].index("volume")
    learner, add = Teacher.learner, NoiseSource.add

    def watched_learner(self, basis, rows):
        jobs.update(rows.features[:, volume].tolist())
        return learner(self, basis, rows)

    def watched_noise(self, values, sigma, *, release):
        sensitivity = 1 if values.size == 1 else 0.85 * values.size**0.5
        noise.append((self.seed, release.partition("/")[0], sigma / sensitivity))
        return add(self, values, sigma, release=release)

    monkeypatch.setattr(Teacher, "learner", watched_learner)
    monkeypatch.setattr(NoiseSource, "add", watched_noise)

    world = found(0)
    for number in range(1, 13):
        tables = {name: rows[: 150 * number] for name, rows in year.items()}
        if number == 1:
            for name, rows in tables.items():
                world.join(name, data=rows, id="account", ceiling=2000)
        else:
            world = world.restarted(**tables)
        job = world.operator.start_job(plan, given_for(plan, public), f"month-{number}")
        world.bus.run()

    with world:
        closings = list(world.published(events.RoundClosed))
        assert [len(closed.participants) for closed in closings] == [3] * 12 * 11
        lesson = world.trainers["e1"].lesson(job)
    releases = {
        (seed, job): [z for s, j, z in noise if (s, j) == (seed, job)] for seed, job, _ in noise
    }
    accountant = pld.PLDAccountant(value_discretization_interval=1e-3)
    for z in max(releases.values(), key=lambda zs: sum(z**-2 for z in zs)):
        accountant.compose(GaussianDpEvent(z), max(jobs.values()))
    assert (max(jobs.values()), min(jobs.values())) == (7, 1)
    assert 9 < accountant.get_epsilon(1e-5) <= 10

    test = labelled_rows(Table("test", exchange(0).table()), plan)
    own = labelled_rows(Table("own", year["e1"]), plan)
    alone, federated = (
        average_precision(test.labels, model.scores(test.features))
        for model in (Teacher(plan).fit(own, lesson, alone=alone) for alone in (True, False))
    )
    print(f"ε {accountant.get_epsilon(1e-5):.2f}; alone {alone:.3f}, federated {federated:.3f}")
    assert federated > alone
