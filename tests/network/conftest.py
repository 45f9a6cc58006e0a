import shutil
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from outside import ADMIN_KEY, Outside, Server

from local_stack import ROOT, Stack, postgres_programs


@pytest.fixture(scope="session")
def collector():
    """Stands where an OpenTelemetry collector would, and keeps what it is sent by path."""
    received = {"/v1/traces": [], "/v1/metrics": []}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received[self.path].append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


@pytest.fixture(scope="session")
def stack(collector):
    if not (shutil.which("java") and shutil.which("mvn") and postgres_programs()):
        pytest.skip("the stack needs Java, Maven and PostgreSQL")
    variables = {
        "LEDGERLENS_ADMIN_API_KEY": ADMIN_KEY,
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector[0],
        "OTEL_METRIC_EXPORT_INTERVAL": "3000",
        "PYTHONPATH": str(ROOT / "benchmarks" / "echo"),
    }
    # Not under pytest's folder, which PostgreSQL's user may not enter.
    with tempfile.TemporaryDirectory() as folder, Stack(folder, **variables) as stack:
        yield stack.up()
        logs = {name: stack.log(name) for name in stack.long_running}
    assert not [name for name, log in logs.items() if "PRIVATE KEY" in log or ADMIN_KEY in log]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server.start()


@pytest.fixture
def tls_server(tmp_path):
    with Server(tmp_path, "--host", "127.0.0.2", "--min-participants", 2) as server:
        yield Outside(server.start(), server.home, tmp_path)


@pytest.fixture
def own_server(tmp_path):
    with Server(tmp_path / "server") as server:
        yield Outside(server.start(), server.home, tmp_path)


@pytest.fixture
def on_kafka(stack, tmp_path):
    with closing(Outside(stack, stack.folder / "gateway", tmp_path)) as outside:
        yield outside


@pytest.fixture
def embedded(server, tmp_path):
    with closing(Outside(server, server.home, tmp_path)) as outside:
        yield outside


@pytest.fixture(params=["embedded", pytest.param("on_kafka", marks=pytest.mark.stack)])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failure shows what the other processes last said."""
    report = yield
    used = [value for value in getattr(item, "funcargs", {}).values() if isinstance(value, Outside)]
    if report.failed and used:
        for name in used[0].processes.processes:
            lines = used[0].processes.log(name).splitlines()
            report.sections.append((name, "\n".join(lines[-6:])))
    return report
