import os
import re
import signal
import subprocess
from contextlib import suppress

import pandas as pd
import pytest
from outside import FEDBUS

from local_stack import ROOT, free_ports


@pytest.mark.slow
def test_the_tutorial_runs_as_it_is_written(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    script = "".join(blocks).replace("8001", str(*free_ports(1)))
    environment = os.environ | {"PATH": f"{FEDBUS.parent}{os.pathsep}{os.environ['PATH']}"}
    with (tmp_path / "said").open("w") as said:
        shell = subprocess.Popen(
            ["bash", "-eu", "-o", "pipefail", "-c", script],
            cwd=tmp_path,
            env=environment,
            stdout=said,
            stderr=said,
            start_new_session=True,
        )
        try:
            code = shell.wait(400)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    output = (tmp_path / "said").read_text()
    print(output)
    assert code == 0

    assert re.search(r"first in january .* 5 *\n +first in february .* 6 *\n +new .* 7", output)
    models = {path.name for path in (tmp_path / "member-1" / "models").iterdir()}
    assert models == {"january", "january.refit-1", "february"}
    flagged = pd.read_csv(tmp_path / "scores.csv").nlargest(50, "score")
    # The noise is not seeded here, and decides how many rings rank among the self-traders.
    assert "self_trade_share" in set(flagged["reason_1"])
    assert flagged["reason_1"].isin(["self_trade_share", "ring_share"]).mean() > 0.5
