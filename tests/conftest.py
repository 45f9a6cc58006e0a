import os
from contextlib import ExitStack
from itertools import count

import pytest
from hypothesis import settings

# Tests already run on every core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _no_inherited_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("FEDERATED_", "GRADIENT_")):
            monkeypatch.delenv(name)


@pytest.fixture
def found(tmp_path):
    """Founds federations that are closed when the test ends."""
    from support import World

    numbers = count()
    with ExitStack() as stack:

        def found(members=4, home=None, **options):
            home = home or tmp_path / f"federation-{next(numbers)}"
            world = stack.enter_context(World(home, **options))
            for name in "abcdefgh"[:members]:
                world.join(name)
            return world

        yield found


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A finished simulation, with its input files beside it."""
    import fedbus
    from support import table

    folder = tmp_path_factory.mktemp("simulation")
    for name in ("alpha", "beta", "gamma", "test"):
        table(name).to_csv(folder / f"{name}.csv", index=False)
    table("public").drop(columns="label").to_csv(folder / "public.csv", index=False)
    fedbus.simulate(
        [folder / f"{name}.csv" for name in ("alpha", "beta", "gamma")],
        "label",
        public=folder / "public.csv",
        test=folder / "test.csv",
        set={"rounds": 3},
        seed=4711,
        out=folder / "run",
    )
    return folder / "run"
