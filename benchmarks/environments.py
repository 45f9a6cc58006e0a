"""Each peer in an environment of its own, under `.tools`, installed on first use."""

import shutil
import subprocess
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[1] / ".tools"
QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
_INSTALLS = {
    "flower": [["flwr==1.42.0"]],
    "flower-torch": [["flwr[simulation]==1.42.0", "torch==2.13.0"]],
    # ByzFL's aggregators need only these of its many dependencies.
    "byzfl": [["torch==2.13.0", "numpy", "scipy"], ["--no-deps", "byzfl==0.0.11"]],
}


def environment(peer):
    folder = TOOLS / peer
    if not (folder / "complete").exists():
        uv = [shutil.which("uv") or TOOLS / "bin" / "uv", "--quiet", "--no-config"]
        subprocess.run([*uv, "venv", "--allow-existing", folder], check=True)
        for packages in _INSTALLS[peer]:
            install = ["pip", "install", "--compile-bytecode", "-p", folder, *packages]
            subprocess.run([*uv, *install], check=True)
        (folder / "complete").touch()
    return folder
