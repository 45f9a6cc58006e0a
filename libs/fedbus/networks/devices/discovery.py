"""Which devices are usable, and why a GPU that is present is not. torch is imported lazily."""

import os
import shutil
import subprocess
import warnings
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

_QUERY_TIMEOUT_SECONDS = 20
_MINIMUM_DRIVERS = {"12": 525, "13": 580}  # By CUDA's major version.


@dataclass(frozen=True)
class Discovery:
    gpus: dict[int, str]  # Each usable GPU's name by its index, with torch's current one first.
    problems: tuple[str, ...]

    def describe(self) -> str:
        devices = ", ".join(f"cuda:{index} ({name})" for index, name in self.gpus.items())
        return "; ".join([devices or "CPU", *self.problems])


@cache
def discover_devices() -> Discovery:
    if find_spec("torch") is None:
        return _fall_back("torch is not installed; in the checkout, run: pip install '.[torch]'")
    import torch

    if not torch.backends.cuda.is_built():
        return _fall_back(f"torch {torch.__version__} was built without CUDA")
    gpus, problems = {}, []
    with warnings.catch_warnings(action="ignore"):  # They repeat the errors that are caught here.
        try:
            first = torch.cuda.current_device()
        except RuntimeError as error:
            return _fall_back(_explain_failure(str(torch.version.cuda), error))
        for index in sorted(range(torch.cuda.device_count()), key=lambda index: index != first):
            name = torch.cuda.get_device_name(index)
            if problem := _check_capability(index):
                problems.append(f"cuda:{index} ({name}) is not used: {problem}")
            else:
                gpus[index] = name
    return Discovery(gpus, tuple(problems))


def query_driver() -> str | None:
    """The GPUs that NVIDIA's driver reports, whether or not CUDA can use them."""
    if not (program := shutil.which("nvidia-smi")):
        return None
    command = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=_QUERY_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"nvidia-smi failed: {error}"
    if result.returncode:
        return f"nvidia-smi failed: {_summarise(result.stdout + result.stderr)}"
    lines = dict.fromkeys(line.replace(", ", ", driver ") for line in result.stdout.splitlines())
    return " and ".join(lines) or None


def describe_fallback(reason: str) -> str:
    """For work that runs on the CPU because of `reason`."""
    return _fall_back(reason).describe()


def _fall_back(reason: str) -> Discovery:
    gpus = query_driver()
    return Discovery({}, (f"the GPU ({gpus}) is not used: {reason}",) if gpus else ())


def _explain_failure(cuda_version: str, error: RuntimeError) -> str:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES is {visible!r}"
    driver = _MINIMUM_DRIVERS.get(cuda_version.partition(".")[0])
    requirement = f", which needs driver {driver} or later," if driver else ""
    selection = f" (CUDA_VISIBLE_DEVICES is {visible!r})" if visible else ""
    return f"CUDA {cuda_version}{requirement} cannot start: {_summarise(error)}{selection}"


def _check_capability(index: int) -> str | None:
    """CUDA starts on a GPU that is too old for torch's kernels, and then each of them fails."""
    import torch

    major, minor = torch.cuda.get_device_capability(index)
    names = (name for name in torch.cuda.get_arch_list() if name.startswith("sm_"))
    oldest = min((int(name[3:].rstrip("af")) for name in names), default=0)
    if 10 * major + minor >= oldest:
        return None
    return f"it is sm_{major}{minor}, and torch {torch.__version__} needs sm_{oldest} or later"


def _summarise(error: object) -> str:
    """The first sentence of a message."""
    return str(error).strip().partition("\n")[0].partition(". ")[0]
